"""Trying a backend that no target can run, on a driver that lists a device and launches nothing.

If its libraries load, its check fails there and the import falls back to the CPU, then the
self-test on each user's device can be left to decide whether the backend works.
"""

import json
import re
from dataclasses import replace
from typing import Any

from wheelset.formats import binaries
from wheelset.formats.manifest import Backend
from wheelset.formats.results.verify import NO_DEVICE
from wheelset.planning.catalogue.targets import Target
from wheelset.shipped.guest import tracer
from wheelset.shipped.loader.compare import differences
from wheelset.shipped.loader.gpu.api_table import APIS, api_of
from wheelset.shipped.loader.gpu.probe import installed
from wheelset.steps.verify import cases, crashes, judge, launches
from wheelset.steps.verify.cases import Case, Outcome, Probe, Verdict
from wheelset.steps.verify.runs import Launcher
from wheelset.steps.verify.runtimes import Unavailable
from wheelset.steps.verify.wheel_set import is_binary, variants_of

_DRIVER_FUNCTION = re.compile(r"(cu|cl|vk|_*hip)[A-Z]\w+")
# A real driver stays in place, and is told to show no device.
_HIDE_DEVICES = {
    "CUDA_VISIBLE_DEVICES": "-1",
    "HIP_VISIBLE_DEVICES": "-1",
    "VK_DRIVER_FILES": "/nonexistent",
    "VK_ICD_FILENAMES": "/nonexistent",
    "OCL_ICD_VENDORS": "/nonexistent",
    "OCL_ICD_FILENAMES": "/nonexistent",
}


def plan(launcher: Launcher, backend: Backend, features: frozenset[str]) -> list[Case]:
    report = {"devices": [_device(backend)]}
    title = "A driver that cannot launch kernels"
    reports = json.dumps({api_of(backend.name): report})
    environment = _HIDE_DEVICES | {"_WHEELSET_GPU_REPORTS": reports}
    target = Target(title=title, backend=backend.name, environment=environment)
    obstacle = launcher.runtime.obstacle(target)
    if not launcher.options.check:
        obstacle = "without a `check`, nothing would test it on a user's device"
    probe = Probe(target, obstacle, features, report)
    return cases.of_backend(launcher.wheels, NO_DEVICE, probe, backend)


def _device(backend: Backend) -> dict[str, Any]:
    """A device that meets the backend's requirements."""
    needs = backend.requires
    chip = re.sub(r"^(?:sm|compute)_(\d+).*", r"sm_\1", next(iter(needs.architectures), "sm_90"))
    return {
        "index": 0,
        "name": "no device",
        "kind": "discrete",
        "memory": 1 << 50,
        "driver": "99.0",
        "api": "99.0",
        "architecture": chip,
        "features": list(needs.features),
        "extensions": list(needs.extensions),
        "subgroup_sizes": list(needs.subgroup_sizes),
        "limits": {name.partition("[")[0]: [1 << 62] * 3 for name in needs.limits},
    }


def run(launcher: Launcher, outcome: Outcome) -> None:
    try:
        problem = _problem(launcher, outcome)
    except Unavailable as error:
        problem = f"it could not be tried without a device: {error}"
    outcome.falls_back = problem is None
    good = "its libraries load, its check fails without a device, and the import then uses the CPU"
    outcome.settle(Verdict("untested", problem or good))


def _problem(launcher: Launcher, outcome: Outcome) -> str | None:
    case, manifest = outcome.case, launcher.wheels.manifest
    assert manifest and case.variant and case.backend
    stored = variants_of(manifest)[case.variant].layer.files
    libraries = [original for original in stored if is_binary(original)]
    stub = {tracer.PRELOAD: _stub_driver(launcher, case.backend, [stored[n] for n in libraries])}
    trusted = stub | {f"_WHEELSET_SELF_TEST{manifest.directory.upper()}": case.backend}

    eager = trusted | {"LD_BIND_NOW": "1"}
    loaded = launcher.child(case, "load", names=libraries, optional=[manifest.package], env=eager)
    if not loaded.succeeded:
        return f"its libraries do not load: {loaded.answer.get('error') or loaded.ending}"
    if wrong := judge.choice(outcome, loaded.traces):
        return wrong.reason
    if manifest.gpu_only:
        return "its libraries load, but users have no CPU build to fall back on; run it on a GPU"
    as_user = launcher.child(case, "check", env=stub | {"WHEELSET_GPU": ""})
    if not as_user.succeeded:
        reason = crashes.explain(launcher, replace(case, backend=None), as_user, "check").reason
        return f"it does not fall back to the CPU, with only the declared dependencies: {reason}"
    forced, right = launcher.child(case, "check", env=trusted), as_user.answer["results"]
    wrong_numbers = differences(right, forced.answer.get("results", {}), launcher.options.tolerance)
    if not wrong_numbers or any(trace["gpu"] == case.variant for trace in as_user.traces):
        return f"its check passes on a driver that cannot launch kernels. {judge.USE_THE_GPU}"
    return None


def _stub_driver(launcher: Launcher, backend: str, libraries: list[str]) -> str:
    """A library in which each of the driver's functions that the backend imports fails."""
    api, runtime = api_of(backend), launcher.runtime
    found = {runtime.site / name: binaries.read(runtime.site / name) for name in libraries}
    needed = {name.lower() for binary in found.values() if binary for name in binary.needed}
    names = [n for n in APIS[api].libraries.get(runtime.system, ()) if n.lower() in needed]
    if not names or runtime.system == "macos" or "library" in installed([api])[api]:
        return ""
    imports = (binaries.interface(path, binary).imports for path, binary in found.items() if binary)
    functions = sorted(filter(_DRIVER_FUNCTION.fullmatch, frozenset().union(*imports)))
    export = "__declspec(dllexport) " * (runtime.system == "windows")
    # glibc takes a symbol without its version only from a library that has a version table, which
    # the call of `puts` adds.
    lines = ['int puts(const char *); int wheelset_stub(void) { return puts(""); }']
    lines += [f"{export}int {function}(void) {{ return -1; }}" for function in functions]
    return runtime.path(launches.library("\n".join(lines), names[0], runtime.system))
