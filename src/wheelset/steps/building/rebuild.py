"""Proving that the sdist builds, as pip would build it where no wheel fits."""

import logging
import tarfile
from pathlib import Path

from wheelset.formats.results.build import Rebuilt, Sdist
from wheelset.planning import plan
from wheelset.planning.plan import PlatformPlan, Step
from wheelset.steps.building.step import build, variant_inputs
from wheelset.system import host
from wheelset.system.errors import BuildError, UsageError
from wheelset.workspace.state import Workspace

log = logging.getLogger(__name__)


def inputs(workspace: Workspace, step: Step) -> object:
    platform = _platform(workspace)
    return variant_inputs(workspace, platform, next(iter(platform.variants.values())))


def execute(workspace: Workspace, step: Step, out: Path) -> Rebuilt:
    name, scratch = workspace.result(step.needs[0], Sdist).filename, workspace.scratch(step.name)
    with tarfile.open(workspace.folder(step.needs[0]) / name) as archive:
        archive.extractall(scratch / "sdist", filter="tar")
    (unpacked,) = (scratch / "sdist").iterdir()
    platform = _platform(workspace)
    baseline = next(iter(platform.variants.values()))
    (scratch / "wheel").mkdir()
    try:
        build(workspace, platform, baseline, step.name, scratch / "wheel", unpacked)
    except (BuildError, UsageError) as error:  # the sdist may lack its own build backend
        if workspace.project.source_root != workspace.project.root:
            return Rebuilt(f"{name} does not build, as it cannot hold what lies above the project")
        log.warning("%s: %s does not build: %s", step.name, name, error)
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
