"""The merge step for one platform."""

import dataclasses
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

_PURE = "-none-any.whl"
_NO_WHEEL = "its version of the dependency has no wheel for this Python"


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
        dependency=project.dependency,
        gpu_only=config.gpu_only,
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
    ordinary = steps.pop(ORDINARY, None)
    built = {variant: each.result(Built) for variant, each in steps.items()}
    for name, variant in inputs.variants.items():
        if reason := built.setdefault(variant.cpu_name, Built()).left_out:
            built[name] = Built(left_out=reason)
    not_built = {name: each.left_out for name, each in built.items() if each.left_out}
    if ordinary and (why_not := ordinary.result(Built).left_out):
        not_built[ORDINARY] = why_not

    families: list[WheelFamily] = []
    for abi in _abis(inputs, built):
        scratch = files.empty_directory(context.scratch / "family")
        reader = Reader(scratch / "builds")
        wanted = [each for name, each in inputs.variants.items() if built[name].left_out is None]
        builds = _with_cores(wanted, [b for v in wanted if (b := _read(reader, v, steps, abi))])
        absent = {each.name for each in wanted} - {build.variant.name for build in builds}
        wheel = ordinary and _wheel(ordinary, abi)
        reference = reader.read(inputs.ordinary, wheel) if wheel else None
        if reference:
            _require_same_gpus(inputs, reference, builds)
        merged = family.merge(settings, builds, built, scratch, out)
        families.append(
            replace(
                merged,
                left_out=not_built | dict.fromkeys(sorted(absent), _NO_WHEEL) | merged.left_out,
                ordinary=f"{ORDINARY}/{_store(reference, out / ORDINARY).name}"
                if reference
                else "",
                ordinary_size=reference.wheel.stat().st_size if reference else 0,
                ordinary_is_native=bool(ordinary and ordinary.result(Built).is_native),
                build_seconds={
                    name: steps[name].record.seconds
                    for name in (build.variant.name for build in builds)
                    if name in steps
                },
            )
        )
        for name, reason in families[-1].left_out.items():
            log.info("%s: dropped %s: %s", context.step.name, name, reason)
        _warn_of_size(merged, out, settings.backends, inputs.size_limit.value)
    return Merged(families)


def _abis(inputs: Inputs, built: Mapping[str, Built]) -> list[str]:
    """Those of the CPU builds or, where these hold no native code, of the backends'."""
    wheels_of = [(v.backend, w) for v in inputs.variants.values() for w in built[v.name].wheels]
    native = [(backend, wheel) for backend, wheel in wheels_of if not wheel.endswith(_PURE)]
    on_cpu = [wheel for backend, wheel in native if not backend]
    if wheels_of and not native:
        raise UsageError(f"{wheels_of[0][1]} holds no native code, and no backend was built")
    return list(dict.fromkeys(map(wheels.abi, on_cpu or [wheel for _, wheel in native])))


def _read(
    reader: Reader, variant: Variant, steps: Mapping[str, Finished], abi: str
) -> Build | None:
    if variant.name not in steps:
        return None
    own, built = steps[variant.name], steps[variant.name].result(Built)
    wheel = _wheel(steps[variant.cpu_name] if built.backend_files is not None else own, abi)
    if wheel is None:
        if variant.version:
            return None
        raise BuildError(f"{own.step.name} made no wheel for {abi}, but another build did")
    if built.backend_files is None:
        return reader.read(variant, wheel)
    return reader.read_over(variant, wheel, own.path / built.wheels[0], built.backend_files)


def _with_cores(wanted: Sequence[Variant], builds: Sequence[Build]) -> list[Build]:
    """The builds, with a CPU build that is missing or pure Python made to fit its backends'."""
    found = {build.variant.name: build for build in builds}
    for variant in (each for each in wanted if not each.backend):
        own = found.get(variant.name)
        if own and not own.wheel.name.endswith(_PURE):
            continue
        on_gpu = [b for b in builds if b.variant.backend and b.variant.version == variant.version]
        if not on_gpu:
            found.pop(variant.name, None)
        elif own:  # the loader in it is for one platform, and accepts one Python's backends
            found[variant.name] = dataclasses.replace(own, tags=on_gpu[0].tags)
        else:
            found[variant.name] = on_gpu[0].as_core(variant)
    return [found[variant.name] for variant in wanted if variant.name in found]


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


def _wheel(build: Finished, abi: str) -> Path | None:
    fitting = (n for n in build.result(Built).wheels if wheels.abi(n) == abi or n.endswith(_PURE))
    return next((build.path / name for name in fitting), None)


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
