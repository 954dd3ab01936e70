"""The directories that steps work in, and the locks that keep two runs apart there."""

import logging
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from wheelset.system import files

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Work:
    shared: Path
    """For every Python. Builds that see the same paths share compiled code."""
    own: Path
    """For one Python: `shared` itself, or a directory in it."""

    @property
    def source_copy(self) -> Path:
        """Where builds see the source. Hold the lock `compiler` to use this and the next two."""
        return self.shared / "source"

    @property
    def objects(self) -> Path:
        return self.shared / "objects"

    @property
    def requirements(self) -> Path:
        """The environment of the build backend."""
        return self.own / "requirements"

    def scratch(self, step: str) -> Path:
        """A directory for a running step. It is empty at the start and removed after success."""
        return self.own / "scratch" / step

    def log(self, step: str) -> Path:
        return self.own / "logs" / f"{step}.log"

    def watch(self, step: str, paths: Iterable[str]) -> None:
        """Note files that a step read, and that are not among its inputs. They need not exist."""
        states = {os.fsencode(path): _file_state(path) for path in paths}
        files.write(self.own / "watched" / step, msgspec.msgpack.encode(states))

    def watched_are_unchanged(self, step: str) -> bool:
        path = self.own / "watched" / step
        states = msgspec.msgpack.decode(path.read_bytes()) if path.exists() else {}
        return all(_file_state(name) == state for name, state in states.items())

    @contextmanager
    def locked(self, name: str, quiet: bool = False) -> Iterator[None]:
        """Keep other processes in this directory out of `name`. The lock dies with its process."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.shared / "locks" / name)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            log.log(logging.DEBUG if quiet else logging.INFO, "%s: waiting for another run", name)
            lock.acquire()
        try:
            yield
        finally:
            lock.release()


def _file_state(path: str | bytes) -> list[int]:
    try:
        status = os.stat(path)
    except OSError:
        return []
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
