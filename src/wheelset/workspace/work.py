"""The directories that steps work in, and the locks that keep two runs apart there."""

import logging
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import msgspec

from wheelset.system import files, host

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
    def program_links(self) -> Path:
        """Below this, a directory of PATH has a stand-in that lacks some of its programs."""
        return self.shared / "path"

    @property
    def requirements(self) -> Path:
        """The environment of the build backend."""
        if "$" in str(self.own):  # setuptools would take what follows for a variable
            return host.tools_directory() / "requirements" / files.digest(ascii(self.own))[:16]
        return self.own / "requirements"

    def scratch(self, step: str) -> Path:
        """A directory for a running step. It is empty at the start and removed after success."""
        return self.own / "scratch" / step

    def log(self, step: str) -> Path:
        return self.own / "logs" / f"{step}.log"

    def watch(self, step: str, paths: Iterable[str] | None) -> None:
        """Note files that a step read, and that are not among its inputs. They need not exist.

        None says that they are not known, so that the step always runs again.
        """
        states = None if paths is None else {os.fsencode(p): _file_state(p) for p in paths}
        files.write(self.own / "watched" / step, msgspec.msgpack.encode(states))

    def watched_are_unchanged(self, step: str) -> bool:
        path = self.own / "watched" / step
        states = msgspec.msgpack.decode(path.read_bytes()) if path.exists() else {}
        return states is not None and all(_file_state(n) == state for n, state in states.items())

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
    # A directory's entries count only if its name has a final slash.
    if stat.S_ISDIR(status.st_mode) and not os.fsencode(path).endswith(b"/"):
        return [0]
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
