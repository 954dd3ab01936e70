"""A backend's requirements, against GPU code that is made up of its headers."""

import struct

import pytest

from wheelset.planning.catalogue.gpu import Requirements
from wheelset.steps.audit import device_code, gpu
from wheelset.steps.audit.policy import Policy


@pytest.mark.parametrize(
    ("ptx", "toolkit"),
    [("8.4", "12.4"), ("8.5", "12.5"), ("8.7", "12.8"), ("8.8", "12.9"), ("9.0", "13.0")],
)
def test_the_toolkit_of_a_ptx_version(tmp_path, ptx, toolkit):
    (path := tmp_path / "k.ptx").write_text(f".version {ptx}\n.target sm_80\n")
    requires = Requirements(driver="12.0", architectures=("compute_80",))
    ((_, message, _),) = gpu._ptx_versions({"k.ptx": device_code.find(path)}, requires)
    assert f'toolkit = "{toolkit}"' in message


@pytest.mark.parametrize(
    ("capability", "requires", "missing"),
    [
        (6033, {"features": ("shaderSharedFloat32AtomicAdd",)}, None),
        (6033, {"extensions": ("VK_EXT_shader_atomic_float",)}, "shaderBufferFloat32AtomicAdd"),
        (5116, {}, "shaderBFloat16Type"),
        (4212, {}, "shaderFloat8"),
        (6026, {"api": "1.4"}, None),
    ],
)
def test_spirv_capabilities(tmp_path, capability, requires, missing):
    (path := tmp_path / "k.spv").write_bytes(
        struct.pack("<7I", 0x07230203, 0x10000, 0, 1, 0, 0x20011, capability)
    )
    kernels = gpu.Kernels("vulkan", Policy(tiers={}))
    found = [
        m for _, m, _ in kernels._shaders({"k": device_code.find(path)}, Requirements(**requires))
    ]
    assert [missing in message for message in found] == ([True] if missing else [])
