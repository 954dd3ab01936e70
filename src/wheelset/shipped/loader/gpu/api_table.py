"""The GPU APIs, from most to least preferred. Each has a probe in `apis`, under the same name.

A wheel does not hold this file: its manifest has the part that its own system needs.
"""

from __future__ import annotations

from typing import NamedTuple

from . import Table
from . import api_of as api_of


class Api(NamedTuple):
    libraries: dict[str, tuple[str, ...]]
    """For each system, the names of the driver's library, newest first."""
    variables: tuple[str, ...]
    """How the names of the environment variables that steer its drivers begin."""
    roots: tuple[str, ...] = ()
    """Installations that the dynamic linker may not know. `$NAME` is a variable."""
    nodes: tuple[str, ...] = ()
    """On Linux, no device works without one of these."""
    has_icds: bool = False
    """Whether the library only loads the vendors' installable client drivers."""
    has_architectures: bool = False
    """Whether code is built for named chips and a driver version, not for an API version."""
    binding: str | None = None
    """The Python package that `verify` and `doctor` cross-check the probe with."""


APIS = {
    # `libcuda.so` is left out on purpose: that name is often the toolkit's stub.
    "cuda": Api(
        {"linux": ("libcuda.so.1",), "windows": ("nvcuda.dll",)},
        ("CUDA_", "NVIDIA_", "__NV_"),
        has_architectures=True,
        binding="cupy",
    ),
    "rocm": Api(
        {
            "linux": ("libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"),
            "windows": ("amdhip64_7.dll", "amdhip64_6.dll", "amdhip64.dll"),
        },
        ("HIP_", "ROCR_", "ROCM_", "HSA_", "GPU_", "AMD_"),
        roots=("$ROCM_PATH", "/opt/rocm"),
        nodes=("/dev/kfd", "/dev/dxg"),
        has_architectures=True,
        binding="cupy",
    ),
    "metal": Api(
        {"macos": ("/System/Library/Frameworks/Metal.framework/Metal",)}, ("MTL_", "METAL_")
    ),
    "vulkan": Api(
        {"linux": ("libvulkan.so.1",), "windows": ("vulkan-1.dll",)},
        ("VK_", "__VK_", "MESA_", "DRI_PRIME", "RADV_", "ANV_", "LP_", "GALLIUM_"),
        has_icds=True,
        binding="vulkan",
    ),
    "opencl": Api(
        {"linux": ("libOpenCL.so.1", "libOpenCL.so"), "windows": ("OpenCL.dll",)},
        ("OCL_", "OPENCL_", "POCL_", "RUSTICL_", "OCLGRIND_", "ZE_"),
        has_icds=True,
        binding="pyopencl",
    ),
}


def for_system(system: str) -> Table:
    """What `drivers` looks for on a system."""
    return {
        name: {
            "libraries": api.libraries.get(
                system if system in ("macos", "windows") else "linux", ()
            ),
            "variables": api.variables,
            "roots": api.roots,
            "nodes": api.nodes,
            "has_icds": api.has_icds,
        }
        for name, api in APIS.items()
    }
