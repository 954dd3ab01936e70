"""Requirements and ranking, on recorded and made-up machines."""

import json
from importlib import import_module

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from support.user import REPOSITORY
from wheelset.planning import catalogue, validation
from wheelset.planning.catalogue.gpu import Requirements
from wheelset.shipped.loader.gpu import frozen, rules
from wheelset.shipped.loader.gpu.api_table import APIS
from wheelset.shipped.loader.gpu.selection import Selection
from wheelset.system.errors import UsageError

DEFAULTS = [
    {"name": name, "requires": msgspec.to_builtins(entry.requires)}
    for name, entry in catalogue.builtin().backends.items()
]


def recorded(name):
    return json.loads((REPOSITORY / f"tests/machines/{name}.json").read_text())["gpu"]


def device(kind="discrete", index=0, **more):
    return {"index": index, "name": f"{kind} {index}", "kind": kind, "api": "3.0", **more}


def lacks(requires, found):
    """The shortfalls against requirements as a config gives them and the manifest stores them."""
    stored = msgspec.to_builtins(validation.convert(requires, Requirements, "requires"))
    return list(rules.shortfalls(stored, found))


def test_h100_gets_cuda_then_vulkan_then_opencl_on_the_gpu():
    usable, reasons = rules.rank(DEFAULTS, recorded("h100"))
    assert list(usable) == ["cuda", "cuda-12", "vulkan", "opencl"]
    assert [(d["index"], d["kind"]) for d in usable["opencl"]] == [(1, "discrete")]
    assert reasons.keys() == {"rocm", "metal"}
    forced, _ = rules.rank(DEFAULTS, recorded("h100"), "opencl")
    assert [d["kind"] for d in forced["opencl"]] == ["discrete", "cpu"]


@pytest.mark.parametrize(
    ("requires", "expected"),
    [
        ({"api": "1.4", "subgroup-sizes": [32], "memory": 80000}, None),
        ({"features": ["cooperativeMatrix", "cooperativeMatrixBlockLoads", "shaderInt8"]}, None),
        ({"limits": {"maxComputeWorkGroupCount[0]": 2**31 - 1}}, None),
        ({"limits": {"maxComputeWorkGroupCount": 65535}}, None),
        ({"limits": {"maxComputeWorkGroupCount": 65536}}, "of 65535, below 65536"),
        ({"limits": {"maxComputeWorkgroupCount": 1}}, "does not report"),
        ({"api": "1.10"}, "has API version 1.4, not 1.10"),
        ({"subgroup-sizes": [16, 64]}, "has subgroups of 32, not 16 or 64"),
        ({"extensions": ["VK_AMD_gcn_shader"]}, "lacks VK_AMD_gcn_shader"),
        ({"memory": 90000}, "below 90000"),
    ],
)
def test_vulkan_requirements_on_the_h100(requires, expected):
    found = lacks(requires, recorded("h100")["vulkan"]["devices"][0])
    assert found == [] if expected is None else expected in found[0]


def test_adreno_610_is_judged_by_the_devices_version():
    reports = recorded("adreno-610")
    assert list(rules.rank(DEFAULTS, reports)[0]) == ["opencl"]
    (adreno,) = reports["opencl"]["devices"]
    assert lacks({"api": "3.0", "extensions": ["cl_khr_fp16", "cl_khr_fp64"]}, adreno) == [
        "has API version 2.0, not 3.0 or newer",
        "lacks cl_khr_fp64",
    ]
    assert lacks({"limits": {"CL_DEVICE_MAX_MEM_ALLOC_SIZE": 2**29}}, adreno)
    assert lacks({"subgroup-sizes": [64]}, adreno) == ["has subgroups of unknown size, not 64"]


@pytest.mark.parametrize(
    ("code", "runs", "fails"),
    [
        ("sm_75", "sm_75", "sm_61 sm_70 sm_80 gfx1030"),
        ("sm_86", "sm_86 sm_89", "sm_80 sm_90"),
        ("compute_80", "sm_80 sm_90 sm_120", "sm_75"),
        ("sm_90a", "sm_90", "sm_100"),
        ("compute_100a", "sm_100", "sm_103 sm_120"),
        ("compute_100f", "sm_100 sm_103", "sm_110 sm_120"),
        ("gfx1030", "gfx1030", "gfx1036 gfx1032 sm_90"),
        ("gfx90a", "gfx90a:sramecc+:xnack-", "gfx908"),
        ("gfx90a:xnack+", "gfx90a:sramecc+:xnack+", "gfx90a:sramecc+:xnack-"),
        ("gfx10-3-generic", "gfx1030 gfx1036", "gfx1010 gfx1100"),
    ],
)
def test_which_chips_run_which_code(code, runs, fails):
    assert [c for c in f"{runs} {fails}".split() if rules.runs(code, c)] == runs.split()


def test_ptx_needs_a_driver_as_new_as_the_toolkit_and_a_cubin_does_not():
    requires = {"driver": "12.0", "toolkit": "12.8", "architectures": ["sm_80", "compute_80"]}
    assert lacks(requires, device(architecture="sm_86", driver="12.2")) == []
    assert lacks(requires, device(architecture="sm_90", driver="12.8")) == []
    assert "PTX of CUDA 12.8" in lacks(requires, device(architecture="sm_90", driver="12.2"))[0]


def test_a_discrete_gpu_beats_a_preferred_api_on_an_integrated_one():
    reports = {
        "vulkan": {"devices": [device("cpu"), device("integrated", 1)]},
        "opencl": {"devices": [device("integrated", memory=2**36), device("discrete", 1)]},
    }
    usable, _ = rules.rank(DEFAULTS, reports)
    assert [(n, [d["index"] for d in found]) for n, found in usable.items()] == [
        ("opencl", [1, 0]),
        ("vulkan", [1]),
    ]


@given(st.lists(st.tuples(st.sampled_from(rules.KINDS), st.integers(0, 2**36)), max_size=6))
def test_software_devices_are_used_only_when_forced_and_then_last(devices):
    found = [device(kind, index, memory=memory) for index, (kind, memory) in enumerate(devices)]
    reports = {"vulkan": {"devices": found}}
    free = rules.rank(DEFAULTS, reports)[0].get("vulkan", [])
    forced = rules.rank(DEFAULTS, reports, "vulkan")[0].get("vulkan", [])
    assert len(forced) == len(found) and forced[: len(free)] == free
    assert [d["kind"] == "cpu" for d in forced] == [i >= len(free) for i in range(len(found))]


def test_a_backend_takes_its_best_variant_that_the_cpu_runs():
    variants = [{"name": f"vulkan-{level}", "level": level, "layer": {}} for level in ("v3", "v2")]
    manifest = {
        "name": "sample",
        "folder": "_wheelset_sample",
        "apis": APIS,
        "levels": {"v2": ["sse4"], "v3": ["sse4", "avx2"]},
        "backends": [{"name": "vulkan", "group": "vulkan", "mixes": True, "variants": variants}],
    }
    reports = {"vulkan": {"devices": [device()]}}
    assert Selection(manifest).replay(reports, ["sse4", "avx2"])["variant"] == "vulkan-v3"
    assert Selection(manifest).replay(reports, ["sse4"])["variant"] == "vulkan-v2"
    assert "built for v2" in Selection(manifest).replay(reports, [])["passed_over"]["vulkan"]


@pytest.mark.parametrize(
    "requires",
    [{"driver": "r580"}, {"api": "1.x"}, {"architectures": ["90"]}, {"limits": {"size[x]": 1}}],
)
def test_malformed_requirements_are_config_errors(requires):
    with pytest.raises(UsageError):
        validation.convert(requires, Requirements, "requires")


def test_requirements_that_no_device_could_meet_are_pointed_out():
    typos = Requirements(driver="1", features=("shaderint8",), limits={"maxBufferSiz": 1})
    meaningless, feature, limit = typos.problems("vulkan")
    assert "`driver`" in meaningless and "mean 'shaderInt8'" in feature
    assert "mean 'maxBufferSize'" in limit
    assert list(Requirements().problems("sycl"))
    for api in ("cuda", "vulkan", "opencl"):
        found = recorded("h100")[api]["devices"][-1]
        everything = Requirements(features=found["features"], limits=found["limits"])
        assert list(everything.problems(f"{api}-own")) == []


@pytest.mark.parametrize("name", APIS)
def test_each_api_in_the_table_has_a_probe_and_a_backend(name):
    probe = import_module(f"wheelset.shipped.loader.gpu.apis.{name}")
    assert callable(probe.devices) and probe.LIMITS
    assert name in frozen._bundle.__code__.co_names
    assert set(catalogue.builtin().backends[name].systems) == set(APIS[name].libraries)


def test_a_backend_for_a_system_without_its_driver_is_refused():
    entry = replace(catalogue.builtin().backends["cuda"], systems=("macos",))
    with pytest.raises(UsageError, match="the loader knows no cuda on macos"):
        catalogue.builtin().extended(catalogue.Catalogue(backends={"cuda-9": entry}))
