"""The merge step for one platform."""

import json
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from wheelset.formats import wheels
from wheelset.formats.results.build import Built, Merged, WheelFamily
from wheelset.planning.plan import BackendPlan, Step, Variant
from wheelset.planning.variants import ORDINARY
from wheelset.shipped.loader.gpu.api_table import api_of
from wheelset.steps.merge import checks, delvewheel, family, runtimes
from wheelset.steps.merge.builds import Build, Reader
from wheelset.system import files
from wheelset.system.errors import BuildError, UsageError
from wheelset.workspace.context import Context, Unkeyed
from wheelset.workspace.results import Finished
from wheelset.workspace.state import Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inputs:
    settings: family.Settings
    ordinary: Variant
    variants: dict[str, Variant]
    drop_gpu: tuple[str, ...]
    check_files: dict[str, str]
    """The hash of each file of the check that ships."""
    size_limit: Unkeyed[int]


def inputs(workspace: Workspace, step: Step) -> Inputs:
    project, config = workspace.project, workspace.project.config
    platform = workspace.plan.platforms[step.platform]
    check = project.root / config.check if config.check else None
    shipped = {}
    if check and platform.backends:
        shipped = checks.with_siblings(check, workspace.source.publishable)
    settings = family.Settings(
        catalogue=project.catalogue,
        preset=project.preset,
        package=config.package,
        use_baseline=config.use_baseline,
        linked_only=config.linked_only,
        check=check,
        check_files=[path.resolve() for path in shipped.values()],
        tolerance=config.tolerance,
        backends=platform.backends,
        offers=workspace.plan.offers,
    )
    return Inputs(
        settings,
        platform.ordinary,
        platform.variants,
        project.dropped_backends,
        check_files={name: files.sha256(path) for name, path in shipped.items()},
        size_limit=Unkeyed(config.size_limit),
    )


def execute(inputs: Inputs, context: Context) -> Merged:
    settings, out = inputs.settings, context.out
    steps = {each.step.variant: each for each in context.needs}
    ordinary = steps.pop(ORDINARY)
    built = {variant: each.result(Built) for variant, each in steps.items()}
    for name, variant in inputs.variants.items():
        if reason := built[variant.level].left_out:
            built[name] = Built(left_out=reason)
    not_built = {name: each.left_out for name, each in built.items() if each.left_out}
    if why_not := ordinary.result(Built).left_out:
        not_built[ORDINARY] = why_not

    families: list[WheelFamily] = []
    for abi in map(wheels.abi, next(iter(built.values())).wheels):
        scratch = files.empty_directory(context.scratch / "family")
        reader = Reader(scratch / "builds")
        wanted = (inputs.variants[name] for name, each in built.items() if each.left_out is None)
        builds = [_read(reader, variant, steps, abi) for variant in wanted]
        reference = None if why_not else reader.read(inputs.ordinary, _wheel(ordinary, abi))
        if reference:
            _require_same_gpus(inputs, reference, builds)
        merged = family.merge(settings, builds, built, scratch, out)
        families.append(
            replace(
                merged,
                left_out=not_built | merged.left_out,
                ordinary=f"{ORDINARY}/{_store(reference, out / ORDINARY).name}"
                if reference
                else "",
                ordinary_size=reference.wheel.stat().st_size if reference else 0,
                ordinary_is_native=ordinary.result(Built).is_native,
                build_seconds={
                    b.variant.name: steps[b.variant.name].record.seconds for b in builds
                },
            )
        )
        for name, reason in families[-1].left_out.items():
            log.info("%s: dropped %s: %s", context.step.name, name, reason)
        _warn_of_size(merged, out, settings.backends, inputs.size_limit.value)
    return Merged(families)


def _read(reader: Reader, variant: Variant, steps: Mapping[str, Finished], abi: str) -> Build:
    own, built = steps[variant.name], steps[variant.name].result(Built)
    if built.backend_files is None:
        return reader.read(variant, _wheel(own, abi))
    cpu = _wheel(steps[variant.level], abi)
    return reader.read_over(variant, cpu, own.path / built.wheels[0], built.backend_files)


def _store(ordinary: Build, directory: Path) -> Path:
    """The ordinary wheel for `verify`, with what delvewheel did to it mended as in the variants."""
    target = directory / ordinary.wheel.name
    files.copy(ordinary.wheel, target)
    if f"{ordinary.dist_info}/DELVEWHEEL" in ordinary.paths:
        sources = {
            name: delvewheel.preloading(path.read_bytes(), ordinary.binaries, ordinary.links)
            for name, path in ordinary.paths.items()
            if name.endswith(".py")
        }
        wheels.pack(target, {**ordinary.paths, **sources})
    return target


def _require_same_gpus(inputs: Inputs, ordinary: Build, builds: Sequence[Build]) -> None:
    """A preset turns every backend off that `gpu` does not name, even one that a project forces."""
    catalogue = inputs.settings.catalogue
    kept = runtimes.apis(builds[0], catalogue) | set(map(api_of, inputs.drop_gpu))
    kept.update(api_of(build.variant.backend) for build in builds if build.variant.backend)
    if lost := sorted(runtimes.apis(ordinary, catalogue) - kept):
        raise UsageError(
            f"the ordinary wheel has {' and '.join(lost)}, which its users would lose. Add "
            f"{json.dumps(lost)} to `gpu` or, to release without that, to `drop-gpu`."
        )


def _wheel(build: Finished, abi: str) -> Path:
    for name in build.result(Built).wheels:
        if wheels.abi(name) == abi:
            return build.path / name
    raise BuildError(f"{build.step.name} made no wheel for {abi}, but the baseline did")


def _warn_of_size(
    merged: WheelFamily, out: Path, backends: Mapping[str, BackendPlan], limit: float
) -> None:
    for name, wheel in [("", merged.core), *merged.backends.items()]:
        size = (out / wheel).stat().st_size / 2**20
        if size <= limit:
            continue
        remedy = "ship fewer levels" if not name else "have the index raise its limit"
        if name and len(architectures := backends[name].requires.architectures) > 1:
            each = math.ceil(1.1 * size / len(architectures))
            key = f"backends.{backends[name].group}.architecture-size"
            remedy = f"to split it over several wheels, set `{key} = {each}`"
        log.warning("%s is %.0f MiB, and `size-limit` is %g MiB; %s", wheel, size, limit, remedy)
