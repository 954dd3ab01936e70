"""GPU targets: finding the device that a target means, and the trials to run on it."""

from collections.abc import Mapping
from typing import Any

import msgspec

from wheelset.formats.manifest import Backend
from wheelset.planning.catalogue.targets import Target
from wheelset.shipped.loader.gpu import rules
from wheelset.steps.verify.install import Installation
from wheelset.steps.verify.runs import Place, Runner
from wheelset.steps.verify.runtimes import Unavailable
from wheelset.steps.verify.trial import Trial


def trials(runner: Runner, installation: Installation, name: str) -> list[Trial]:
    """One for each variant of the target's backend."""
    target, manifest = runner.options.target(name), runner.subject.manifest
    place = Place(name, target)
    backends = manifest.backends if manifest else []
    backend = next((each for each in backends if each.name == target.backend), None)
    if manifest is None or backend is None:
        absent = Trial(runner, place, str(target.backend))
        return [absent.end("untested", f"the wheel has no {target.backend} backend")]
    try:
        features, report = _probe(runner, place, backend)
        device = _device(target, backend, report)
        installation.add_backend(backend.name)
    except Unavailable as reason:
        return [Trial(runner, place, v.name).end("untested", str(reason)) for v in backend.variants]

    found: list[Trial] = []
    for variant in backend.variants:
        variables = {"WHEELSET_GPU": backend.name}
        # The best that runs is left to the loader, so that it meets the best CPU variant too.
        if any(not trial.verdict for trial in found):
            variables["WHEELSET_CPU"] = variant.level
        own = Place(name, target, variables)
        trial = Trial(runner, own, variant.name, not target.software, device["name"], report)
        found.append(trial.needing(variant.level, features))
    return found[::-1]


def _probe(runner: Runner, place: Place, backend: Backend) -> tuple[frozenset[str], dict[str, Any]]:
    """The CPU's features and the API's report, as seen with the target's variables."""
    if backend.name not in runner.subject.backends:
        raise Unavailable(
            f"the {backend.distribution} wheel of this release is not beside the core"
        )
    run = runner.child(place, "devices", names=[rules.api_of(backend.name)])
    if run.machine is None or run.answer is None or not run.succeeded:
        raise Unavailable(f"the driver could not be asked\n{run.tail()}")
    return run.machine.features, run.answer.report


def _device(target: Target, backend: Backend, report: Mapping[str, Any]) -> Mapping[str, Any]:
    """The device that the loader will take, once it is sure to be what the target claims."""
    wanted = {"name": backend.name, "requires": msgspec.to_builtins(backend.requires)}
    usable, reasons = rules.rank([wanted], {rules.api_of(backend.name): report}, backend.name)
    if not usable:
        raise Unavailable(reasons[backend.name])
    device = usable[backend.name][0]
    if device["kind"] == "cpu" and not target.software:
        raise Unavailable(f"there is no GPU; {device['name']} runs on the CPU")
    if device["kind"] != "cpu" and target.software:
        raise Unavailable(f"the software driver could not be selected over {device['name']}")
    sizes = device.get("subgroup_sizes", [])
    if target.subgroup_size and sizes != [target.subgroup_size]:
        raise Unavailable(f"{device['name']} has subgroups of {sizes}, not {target.subgroup_size}")
    for limit, value in target.limits.items():
        if (actual := device.get("limits", {}).get(limit)) != value:
            raise Unavailable(f"{device['name']} has a {limit} of {actual}, not {value}")
    return device
