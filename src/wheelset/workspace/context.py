"""What a running step is given, and the cache key that follows from it.

A step's module has `inputs`, which takes a typed value from the workspace, and `execute`, which
gets that value and a `Context`. It has no other way to the config or the plan, so the key, a hash
of the value, cannot miss a setting that the step reads.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Generic, TypeVar

from wheelset.planning.plan import Step
from wheelset.system import files
from wheelset.workspace.results import Finished
from wheelset.workspace.source import Source
from wheelset.workspace.work import Work

T = TypeVar("T")


@dataclass(frozen=True)
class Context:
    step: Step
    needs: list[Finished]
    out: Path
    """Empty, for the step's files."""
    work: Work

    @property
    def scratch(self) -> Path:
        return self.work.scratch(self.step.name)


class Unkeyed(Generic[T]):
    """An input that shapes only messages, so that changing it runs nothing again."""

    def __init__(self, value: T) -> None:
        self.value = value


def key(inputs: object) -> str:
    """A `Source` counts as its `build_digest`."""

    def plain(value: Source | Unkeyed[object] | Path) -> str | None:
        if isinstance(value, Source):
            return value.build_digest
        return None if isinstance(value, Unkeyed) else ascii(os.fspath(value))

    return files.digest(inputs, plain)
