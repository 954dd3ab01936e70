"""A release in progress: its project, its plan, and what each finished step left behind.

A step's folder holds its output files and a record of them. That folder is all that later steps
read, so copying it to another machine is all that CI has to do.
"""

import logging
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import msgspec

from wheelset.planning.plan import Plan
from wheelset.planning.project import Project
from wheelset.system import files
from wheelset.system.errors import GateError
from wheelset.workspace.source import Source

log = logging.getLogger(__name__)

T = TypeVar("T")

RECORD = "step.json"


class Record(msgspec.Struct, frozen=True):
    project: str
    step: str
    commit: str | None
    key: str
    """A hash of all the step's inputs; empty if the step must run again regardless."""
    needs: dict[str, str]
    """The `identity` of each record that the step read."""
    files: dict[str, str]
    """The SHA-256 of each output file."""
    result: object
    source: str = ""
    """The source's `build_digest`."""
    host: str = ""
    """The platform that the step ran on. Checkouts on two systems can differ in line endings."""
    seconds: float = 0

    @property
    def identity(self) -> str:
        return files.digest([self.files, self.result])


@dataclass(frozen=True)
class Workspace:
    project: Project
    plan: Plan
    home: Path
    """The folder that gets `dist/` and `.nox/`."""
    python: str | None = None
    """The version or path of the Python that the host builder builds for, if not wheelset's own."""
    output: Path | None = None
    """In place of `dist/`."""

    @property
    def dist(self) -> Path:
        return self.output or self.home / "dist"

    @property
    def work(self) -> Path:
        if self.python is None:
            return self._shared
        is_plain = re.fullmatch(r"[\w.]+", self.python)
        return self._shared / f"python-{self.python if is_plain else files.digest(self.python)[:8]}"

    @property
    def _shared(self) -> Path:
        return self.home / ".nox" / "wheelset"

    @property
    def source_copy(self) -> Path:
        """Where builds see the source. Hold the lock `compiler` to use it."""
        return self.work / "source"

    @cached_property
    def source(self) -> Source:
        return Source(self.project, outputs=(self.dist, self.home / ".nox"))

    def folder(self, step: str) -> Path:
        """Where a finished step's files are."""
        return self.work / "steps" / step

    def scratch(self, step: str) -> Path:
        """A folder for a running step. It is empty at the start and removed after success."""
        return self.work / "scratch" / step

    def log(self, step: str) -> Path:
        return self.work / "logs" / f"{step}.log"

    def watch(self, step: str, paths: Iterable[str]) -> None:
        """Note files that a step read, and that are not among its inputs. They need not exist."""
        states = {os.fsencode(path): _file_state(path) for path in paths}
        files.write(self.work / "watched" / step, msgspec.msgpack.encode(states))

    def watched_are_unchanged(self, step: str) -> bool:
        path = self.work / "watched" / step
        states = msgspec.msgpack.decode(path.read_bytes()) if path.exists() else {}
        return all(_file_state(name) == state for name, state in states.items())

    @contextmanager
    def locked(self, name: str, quiet: bool = False) -> Iterator[None]:
        """Keep other processes in this folder out of `name`. The lock dies with its process."""
        from filelock import FileLock, Timeout

        lock = FileLock(self._shared / "locks" / name)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            log.log(logging.DEBUG if quiet else logging.INFO, "%s: waiting for another run", name)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def record(self, step: str) -> Record:
        try:
            return msgspec.json.decode((self.folder(step) / RECORD).read_bytes(), type=Record)
        except FileNotFoundError:
            raise GateError(f"the result of {step} is missing; run that step first") from None
        except msgspec.DecodeError as error:
            raise GateError(f"the result of {step} is damaged: {error}") from None

    def result(self, step: str, kind: type[T]) -> T:
        return msgspec.convert(self.record(step).result, kind)

    def intact(self, step: str) -> Record:
        """A step's record, once it is sure that this is that step's, with its files unchanged."""
        record = self.record(step)
        if (record.project, record.step) != (self.plan.project, step):
            raise GateError(f"the result of {step} is foreign: {record.step} of {record.project}")
        for name, expected in record.files.items():
            path = self.folder(step) / name
            if not path.is_file() or files.sha256(path) != expected:
                raise GateError(f"{name} of {step} is missing or has changed since that step")
        return record


def _file_state(path: str | bytes) -> list[int]:
    try:
        status = os.stat(path)
    except OSError:
        return []
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
