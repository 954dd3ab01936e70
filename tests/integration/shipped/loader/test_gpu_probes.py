"""Each API's probe, on fake drivers and on real software ones, and `wheelset doctor`."""

import importlib
import json
import re
import sys
import venv
from pathlib import Path

import pytest

from support import user
from support.drivers import CUDA_HEADER, GIB, Drivers
from wheelset.cli import cross_check
from wheelset.shipped.loader.gpu import children, probe
from wheelset.shipped.loader.gpu.apis import cuda, opencl, vulkan, vulkan_features

pytestmark = [pytest.mark.compiler, user.needs_linux]


@pytest.fixture
def ask(tmp_path):
    def ask(api, **device):
        (library,) = Drivers(tmp_path).add(api, **device).directory.iterdir()
        (found,) = children.probe({api: {"library": str(library)}})[api]["devices"]
        return found

    return ask


def test_an_app_that_is_ready_to_be_frozen_also_probes_unfrozen(ask):
    importlib.import_module("wheelset.shipped.loader.gpu.frozen")
    assert ask("cuda")["name"]


def test_cuda(ask):
    device = ask("cuda", capability=121, driver=13010, integrated=1)
    assert (device["architecture"], device["driver"]) == ("sm_121", "13.1")
    assert (device["kind"], device["memory"]) == ("integrated", 80 * GIB)
    grid = [device["limits"][f"CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_{axis}"] for axis in "XYZ"]
    assert grid == [2**31 - 1, 65535, 65535]


@pytest.mark.parametrize("major", [5, 6])
def test_rocm_with_both_layouts(ask, major):
    assert ask("rocm", major=major, architecture="gfx90a:sramecc+:xnack-", integrated=1) == {
        "index": 0,
        "name": "Fake Radeon",
        "kind": "integrated",
        "memory": 16 * GIB,
        "driver": f"{major}.2",
        "architecture": "gfx90a:sramecc+:xnack-",
        "subgroup_sizes": [32],
        "limits": {
            "sharedMemPerBlock": 65536,
            "regsPerBlock": 32768,
            "warpSize": 32,
            "maxThreadsPerBlock": 1024,
            "maxThreadsDim": [1024, 512, 256],
            "maxGridSize": [2**31 - 1, 65536, 65535],
            "multiProcessorCount": 16,
        },
    }


def test_metal(ask):
    device = ask("metal")
    assert (device["name"], device["kind"], device["api"]) == ("Fake M2", "integrated", "3.0")
    assert "MTLGPUFamilyApple8" in device["features"]
    assert "MTLGPUFamilyApple9" not in device["features"]
    assert device["limits"]["maxBufferLength"] == 8 * GIB


def test_an_old_metal_device_gets_no_message_that_it_does_not_know(ask):
    device = ask("metal", apple_family=0)
    assert (device["kind"], device["api"], device["features"]) == ("discrete", "2.0", [])


@pytest.mark.parametrize("minor", [0, 1, 2, 3])
def test_vulkan_asks_each_version_only_what_it_knows(ask, minor):
    added = [
        {"shaderInt16"},
        {"storageBuffer16BitAccess", "VK_SUBGROUP_FEATURE_CLUSTERED_BIT"},
        {"shaderInt8"},
        {"shaderIntegerDotProduct"},
    ]
    device = ask("vulkan", minor=minor)
    assert set(device["features"]) == set().union(*added[: minor + 1])
    assert (device["api"], device["kind"], device["memory"]) == (f"1.{minor}", "discrete", 8 * GIB)
    assert device["subgroup_sizes"] == ([64] if minor else [])
    assert device["limits"]["maxComputeWorkGroupCount"] == [2**31 - 1, 65535, 65534]
    assert device["limits"].get("maxMemoryAllocationSize") == (4 * GIB if minor else None)


def test_the_adreno_610_is_asked_by_its_own_version(ask):
    recorded = json.loads((user.REPOSITORY / "tests/machines/adreno-610.json").read_text())
    (expected,) = recorded["gpu"]["opencl"]["devices"]
    device = ask("opencl")
    assert expected.pop("limits").items() <= device["limits"].items()
    assert expected.items() <= device.items()


def _assert_in_c(tmp_path, header, claims):
    if not header.exists():
        pytest.skip(f"needs {header}")
    lines = [f'#include "{header}"', "#include <stddef.h>"]
    lines += [f'_Static_assert({claim}, "");' for claim in claims]
    (tmp_path / "claims.c").write_text("\n".join(lines))
    user.run("cc", "-fsyntax-only", tmp_path / "claims.c")


def test_cuda_numbers_match_the_header(tmp_path):
    numbers = cuda.LIMITS | cuda.FEATURES
    _assert_in_c(tmp_path, CUDA_HEADER, [f"{k} == {n}" for k, n in numbers.items()])


def test_opencl_numbers_match_the_header(tmp_path):
    claims = [f"{name} == {number}" for name, (_, number) in opencl.LIMITS.items()]
    _assert_in_c(tmp_path, Path("/usr/include/CL/cl.h"), claims)


def test_vulkan_offsets_match_the_header(tmp_path):
    claims = [
        f"offsetof(VkPhysicalDeviceProperties, limits.{name}) == {offset}"
        for name, (_, offset) in vulkan.CORE_LIMITS.items()
    ]
    structures = {"": (0, vulkan_features.CORE)}
    for name, key in (("11", (49, "1.2")), ("12", (51, "1.2")), ("13", (53, "1.3"))):
        structures[f"Vulkan{name}"] = 16, vulkan_features.CHAINED[key]
    for structure, (start, names) in structures.items():
        claims += [
            f"offsetof(VkPhysicalDevice{structure}Features, {name}) == {start + 4 * index}"
            for index, name in enumerate(names.split())
        ]
    _assert_in_c(tmp_path, Path("/usr/include/vulkan/vulkan_core.h"), claims)


def test_a_library_that_is_no_driver_is_reported(tmp_path):
    (tmp_path / "empty.so").touch()
    reports = children.probe(
        {"cuda": {"library": str(tmp_path / "empty.so")}, "rocm": {"library": "libc.so.6"}}
    )
    assert "cannot be loaded" in reports["cuda"]["error"]
    assert "libc.so.6" in reports["rocm"]["error"]


@pytest.mark.gpu
@pytest.mark.parametrize("api", ["vulkan", "opencl"])
def test_second_opinion_agrees_on_real_drivers_and_sees_a_planted_fault(api):
    reports = probe.machine([api])
    (opinion,) = cross_check.gather(sys.executable, reports)
    if opinion.skipped or not reports[api].get("devices"):
        pytest.skip(f"needs a device with {api}, and {opinion.library}")
    assert opinion.disagreements == ()

    device = reports[api]["devices"][0]
    limit = {"vulkan": "maxComputeWorkGroupSize", "opencl": "CL_DEVICE_MAX_WORK_ITEM_SIZES"}[api]
    device["limits"][limit][2] += 1
    device["extensions"].pop()
    (opinion,) = cross_check.gather(sys.executable, reports)
    assert len(opinion.disagreements) == 2 and limit in opinion.describe()


def test_doctor_shows_devices_faults_and_missing_opinions(tmp_path):
    drivers = Drivers(tmp_path / "drivers").add("cuda").add("rocm").fault("rocm", "crash")
    venv.create(tmp_path / "bare", symlinks=True)
    python = tmp_path / "bare/bin/python"
    saved = tmp_path / "machine.json"
    words = user.wheelset("doctor", "--save", saved, "--python", python, env=drivers.env).stdout
    assert re.search(r"cuda +device 0: Fake H100 \(discrete, 80.0 GiB\)\n +sm_90", words)
    assert "cupy is not installed" in words
    assert re.search(r"rocm +its probe crashed with SIGSEGV", words)
    printed = user.wheelset("doctor", "--json", "--python", python, env=drivers.env).stdout
    assert json.loads(printed) == json.loads(saved.read_text())
