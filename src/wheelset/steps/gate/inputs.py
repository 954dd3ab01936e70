"""What the gate is given. It reads every step's result, and is never cached."""

import os
from dataclasses import dataclass
from pathlib import Path

from wheelset.planning.catalogue import Catalogue
from wheelset.planning.plan import Plan
from wheelset.workspace.results import Results
from wheelset.workspace.source import Source
from wheelset.workspace.state import Workspace
from wheelset.workspace.work import Work


@dataclass(frozen=True, kw_only=True)
class Inputs:
    plan: Plan
    catalogue: Catalogue
    source: Source
    results: Results
    work: Work
    dist: Path
    min_speedup: float | None
    allow_untested: tuple[str, ...]
    require_hardware: tuple[str, ...]
    size_limit: int
    index: str
    """Where the workflow publishes."""
    index_size_limit: int

    @classmethod
    def of(cls, workspace: Workspace) -> "Inputs":
        config, limit = workspace.project.config, os.environ.get("WHEELSET_SIZE_LIMIT", "")
        return cls(
            plan=workspace.plan,
            catalogue=workspace.project.catalogue,
            source=workspace.source,
            results=workspace.results,
            work=workspace.work,
            dist=workspace.dist,
            min_speedup=config.min_speedup,
            allow_untested=config.allow_untested,
            require_hardware=config.require_hardware,
            size_limit=config.size_limit,
            index=os.environ.get("WHEELSET_INDEX") or config.ci.index,
            index_size_limit=int(limit) if limit.isdecimal() else config.size_limit,
        )
