"""Proving that the sdist builds, as pip would build it where no wheel fits."""

import logging
import tarfile

from wheelset.formats.results.build import Rebuilt, Sdist
from wheelset.planning import plan
from wheelset.planning.plan import PlatformPlan, Step
from wheelset.steps.building.step import Inputs, build
from wheelset.system import host
from wheelset.system.errors import BuildError
from wheelset.workspace.context import Context
from wheelset.workspace.state import Workspace

log = logging.getLogger(__name__)


def inputs(workspace: Workspace, step: Step) -> Inputs:
    platform = _platform(workspace)
    # With options that the ordinary build lacks, only the baseline is sure to build.
    skipped = 1 if platform.baseline_has_own_options else 0
    builds = [
        v for v in list(platform.builds.values())[skipped:] if v.backend or not platform.gpu_only
    ]
    for variant in builds:
        own = Inputs.of(workspace, platform, variant)
        if own.offered is None or own.offered.releases:
            break
    return own


def execute(inputs: Inputs, context: Context) -> Rebuilt:
    project, scratch, (sdist,) = inputs.recipe.project, context.scratch, context.needs
    name = sdist.result(Sdist).filename
    with tarfile.open(sdist.path / name) as archive:
        archive.extractall(scratch / "sdist", filter="tar")
    (unpacked,) = (scratch / "sdist").iterdir()
    try:
        outcome = build(inputs, context, scratch / "wheel", unpacked)
        context.work.watch(context.step.name, outcome.read)
    except BuildError as error:
        if project.source_root != project.root:
            return Rebuilt(f"{name} does not build, as it cannot hold what lies above the project")
        log.warning("%s: %s does not build: %s", context.step.name, name, error)
        lines = str(error).splitlines()
        cause = next((line for line in lines if "error" in line.lower()), lines[-1])
        return Rebuilt(
            f"the sdist {name} does not build ({cause.strip(' |')}). Add what it "
            "lacks to it (with setuptools, in MANIFEST.in), or set `sdist = false`",
            is_fault=True,
        )
    return Rebuilt()


def _platform(workspace: Workspace) -> PlatformPlan:
    """This machine's or, if that is not planned, one that it can build."""
    planned, here = workspace.plan.platforms, host.platform()
    possible = (p for p in planned.values() if p.cross or p.os == "linux")
    found = planned.get(here) or next(possible, None)
    return found or plan.make(workspace.project, here, [here], "host").platforms[here]
