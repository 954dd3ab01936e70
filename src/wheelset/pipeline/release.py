"""A whole release in one process."""

import os
from collections.abc import Sequence
from pathlib import Path

from wheelset.pipeline import runner
from wheelset.planning import plan, project, validation
from wheelset.planning.config import Builder
from wheelset.steps.building import preflight as preflight_checks
from wheelset.system import host
from wheelset.workspace.state import Workspace


def prepare(
    root: Path,
    home: Path | None = None,
    platforms: Sequence[str] = (),
    builder: Builder | None = None,
) -> Workspace:
    """Read and plan a project. Nox has no options of ours, so variables can stand in for them."""
    loaded = project.load(root)
    platforms = platforms or os.environ.get("WHEELSET_PLATFORMS", "").replace(",", " ").split()
    if builder is None and (named := os.environ.get("WHEELSET_BUILDER")):
        builder = validation.convert(validation.fold(named), Builder, "WHEELSET_BUILDER")  # type: ignore[arg-type]
    made = plan.make(loaded, host.platform(), platforms, builder)
    return Workspace(loaded, made, home or loaded.root)


def preflight(workspace: Workspace) -> None:
    preflight_checks.check(workspace)


def run(workspace: Workspace, only: Sequence[str] = ()) -> None:
    """Run every step, or `only` some, whose needs must then be there already."""
    steps = workspace.plan.steps
    names = [validation.resolve("step", name, steps) for name in only]
    if not names:
        preflight(workspace)
    with workspace.locked("release"):
        for name in names or steps:
            runner.run_step(workspace, steps[name])
