"""The merge step for one platform."""

import logging
from pathlib import Path

from msgspec.structs import replace

from wheelset.formats import wheels
from wheelset.formats.results.build import Built, Merged
from wheelset.planning.plan import Step
from wheelset.steps.merge.builds import Reader
from wheelset.steps.merge.family import Family
from wheelset.system import files
from wheelset.system.errors import BuildError
from wheelset.workspace.state import Workspace

log = logging.getLogger(__name__)


def inputs(workspace: Workspace, step: Step) -> object:
    project = workspace.project
    check = project.config.check and files.sha256(project.root / project.config.check)
    return [workspace.plan.platforms, project.config, project.catalogue, check]


def execute(workspace: Workspace, step: Step, out: Path) -> Merged:
    platform = workspace.plan.platforms[step.platform]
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
        builds = []
        for name in (name for name in built if name not in not_built):
            wheel = next((wheel for wheel in built[name].wheels if wheels.abi(wheel) == abi), None)
            if wheel is None:
                raise BuildError(f"{steps[name]} made no wheel for {abi}, but the baseline did")
            builds.append(
                reader.read(platform.variants[name], workspace.folder(steps[name]) / wheel)
            )
        merged = Family(workspace.project, platform, builds, scratch / "stored")
        family = merged.write(out, built, workspace.plan.offers)
        families.append(replace(family, left_out=not_built | family.left_out))
        for name, reason in families[-1].left_out.items():
            log.info("%s: dropped %s: %s", step.name, name, reason)
    return Merged(families)
