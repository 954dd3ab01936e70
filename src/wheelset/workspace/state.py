"""A release in progress: its project, its plan, its source and its directories."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from wheelset.planning.plan import Plan
from wheelset.planning.project import Project
from wheelset.system import files
from wheelset.workspace.results import Results
from wheelset.workspace.source import Source
from wheelset.workspace.work import Work


@dataclass(frozen=True)
class Workspace:
    project: Project
    plan: Plan
    home: Path
    """The directory that gets `dist/` and `.nox/`."""
    python: str | None = None
    """The version or path of the Python that the host builder builds for, if not wheelset's own."""
    output: Path | None = None
    """In place of `dist/`."""

    @property
    def dist(self) -> Path:
        return self.output or self.home / "dist"

    @property
    def work(self) -> Work:
        shared = self.home / ".nox" / "wheelset"
        if self.python is None:
            return Work(shared, shared)
        name = (
            self.python if re.fullmatch(r"[\w.]+", self.python) else files.digest(self.python)[:8]
        )
        return Work(shared, shared / f"python-{name}")

    @property
    def results(self) -> Results:
        return Results(self.work.own / "steps", self.plan.project)

    @cached_property
    def source(self) -> Source:
        return Source(self.project, outputs=(self.dist, self.home / ".nox"))
