"""The merge step for one platform."""

import logging
import math
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from wheelset.formats import wheels
from wheelset.formats.results.build import Built, Merged, WheelFamily
from wheelset.planning.plan import BackendPlan, Step
from wheelset.steps.merge import baseline, checks, family
from wheelset.steps.merge.builds import Reader
from wheelset.system import files
from wheelset.system.errors import BuildError
from wheelset.workspace.state import Workspace

log = logging.getLogger(__name__)


def inputs(workspace: Workspace, step: Step) -> object:
    settings = _settings(workspace, step)
    shipped = (
        checks.with_siblings(settings.check, ()) if settings.check and settings.backends else {}
    )
    return [
        settings,
        {name: files.sha256(path) for name, path in shipped.items()},
        workspace.project.config.size_limit,
        [workspace.project.config.baseline, workspace.project.config.exempt],
    ]


def _settings(workspace: Workspace, step: Step) -> family.Settings:
    project, config = workspace.project, workspace.project.config
    return family.Settings(
        catalogue=project.catalogue,
        preset=project.preset,
        package=config.package,
        use_baseline=config.use_baseline,
        linked_only=config.linked_only,
        check=project.root / config.check if config.check else None,
        tolerance=config.tolerance,
        backends=workspace.plan.platforms[step.platform].backends,
        offers=workspace.plan.offers,
    )


def execute(workspace: Workspace, step: Step, out: Path) -> Merged:
    platform, settings = workspace.plan.platforms[step.platform], _settings(workspace, step)
    steps = {workspace.plan.steps[name].variant: name for name in step.needs}
    built = {variant: workspace.result(name, Built) for variant, name in steps.items()}
    for name, variant in platform.variants.items():
        if reason := built[variant.level].left_out:
            built[name] = Built(left_out=reason)
    not_built = {name: each.left_out for name, each in built.items() if each.left_out}

    families = []
    for abi in map(wheels.abi, next(iter(built.values())).wheels):
        scratch = files.empty_folder(workspace.scratch(step.name) / "family")
        reader = Reader(scratch / "builds")
        builds, sizes = [], {}
        for name in (name for name, each in built.items() if each.left_out is None):
            wheel = next((wheel for wheel in built[name].wheels if wheels.abi(wheel) == abi), None)
            if wheel is None:
                raise BuildError(f"{steps[name]} made no wheel for {abi}, but the baseline did")
            path = workspace.folder(steps[name]) / wheel
            builds.append(reader.read(platform.variants[name], path))
            sizes[name] = path.stat().st_size
        if reason := baseline.reason_to_drop(
            workspace.project, builds, built[builds[0].variant.name]
        ):
            not_built[builds.pop(0).variant.name] = reason
        merged = family.merge(settings, builds, built, scratch, out)
        families.append(
            replace(
                merged,
                left_out=not_built | merged.left_out,
                ordinary_size=sizes[merged.variants[0].name],
                build_seconds={name: workspace.record(steps[name]).seconds for name in sizes},
            )
        )
        for name, reason in families[-1].left_out.items():
            log.info("%s: dropped %s: %s", step.name, name, reason)
        _warn_of_size(merged, out, settings.backends, workspace.project.config.size_limit)
    return Merged(families)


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
