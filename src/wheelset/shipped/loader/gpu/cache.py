"""Remembering reports and verdicts between imports. Every failure here only costs time.

An entry is one file, named by a hash of everything that its value depends on, and replaced in one
step. Values hold no path, so no entry can make the loader open a file.
"""

from __future__ import annotations

import marshal
import os
import sys
import time
from binascii import crc32  # importing hashlib takes longer than a whole cached choice

from ..report import warn

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping

    from ..types import Table

DAY = 24 * 3600
_FIRST_RETRY, _LAST_RETRY, _SLOW = 60, 3600, 2
_MAX_ENTRIES, _MAX_BYTES = 512, 1 << 22
_OPEN = getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0)


class Cache:
    def __init__(self, name: str) -> None:
        """`name` is the distribution's, for warnings."""
        self._name, self._directory = name, ""

    def fetch(
        self,
        keys: Mapping[str, object],
        compute: Callable[[list[str]], dict[str, Table]],
        *,
        work: str,
        lifetime: float,
        timeout: float,
        retry: bool,
    ) -> dict[str, Table]:
        """The result for each name in `keys`, computing those that are missing or too old.

        Of many processes that miss at once, one computes, and the rest wait for it. A result with
        an `error` lasts a day, or much less if it is `transient`. With `retry`, it is not believed.
        """
        paths = {name: self._path(key, "entry") for name, key in keys.items()}
        results: dict[str, Table] = {}
        faults = {}

        def missing() -> list[str]:
            for name in paths.keys() - results.keys():
                result, faults[name], age = _read(paths[name])
                is_fresh = result is not None and age < _lifetime(result, faults[name], lifetime)
                if result is not None and is_fresh and not (retry and "error" in result):
                    results[name] = result
            return [name for name in paths if name not in results]

        if missing():
            from threading import Timer

            message = f"waiting for {work}, for up to {timeout:g} s"
            timer, lock = Timer(_SLOW, warn, (self._name, message)), None
            timer.start()
            try:
                lock = _lock(self._path(keys, "lock"), timeout + 5)
                for name, result in (compute(names) if (names := missing()) else {}).items():
                    if result.get("transient"):
                        result["error"] += " (probably temporary; will be retried)"
                    results[name] = result
                    _write(paths[name], result, faults[name] + 1 if result.get("transient") else 0)
            finally:
                timer.cancel()
                timer.join()
                _unlock(lock)
            _prune(self._directory)
        return results

    def warn_once(self, key: object, message: str) -> None:
        """Where that cannot be remembered, every process warns."""
        try:
            os.close(os.open(self._path((key, message), "told"), os.O_CREAT | os.O_EXCL, 0o600))
        except FileExistsError:
            return
        except OSError:
            pass
        warn(self._name, message)

    def _path(self, key: object, kind: str) -> str:
        """Empty if there is no directory, so that opening it fails."""
        self._directory = self._directory or directory()
        text = ascii(key).encode()
        if hasattr(sys, "_MEIPASS"):  # a one-file app runs from a new directory at each start
            text = text.replace(ascii(sys._MEIPASS)[1:-1].encode(), b"")
        name = f"wheelset-{crc32(text):08x}{crc32(text[::-1]):08x}.{kind}"
        return self._directory and os.path.join(self._directory, name)


def _lifetime(result: Table, faults: int, otherwise: float) -> float:
    if result.get("transient"):
        # Ever longer, so that a driver that always hangs does not stall an import each minute.
        return min(_FIRST_RETRY << min(max(faults - 1, 0), 10), _LAST_RETRY)
    return DAY if "error" in result else otherwise


def _read(path: str) -> tuple[Table | None, int, float]:
    """An entry's result, its count of transient faults in a row, and its age."""
    try:
        with open(os.open(path, os.O_RDONLY | _OPEN), "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            data = file.read(min(status.st_size, _MAX_BYTES)) or b""
        if data[:4] == _checksum(path, data[4:]):
            result, faults = marshal.loads(data[4:])
            return result, faults, abs(time.time() - status.st_mtime)
    except (OSError, ValueError, EOFError, TypeError):
        pass
    return None, 0, 0


def _checksum(path: str, data: bytes) -> bytes:
    return crc32(os.path.basename(path).encode() + data).to_bytes(4, "big")


def _write(path: str, result: Table, faults: int) -> None:
    data, partial = marshal.dumps((result, faults)), path and f"{path}.{os.urandom(4).hex()}.entry"
    try:
        with open(partial, "xb") as file:
            file.write(_checksum(path, data) + data)
        os.replace(partial, path)
    except OSError:
        pass  # what is left is pruned in its turn


def _prune(directory: str) -> None:
    try:
        names = [name for name in os.listdir(directory) if name.startswith("wheelset-")]
        paths = [os.path.join(directory, n) for n in names if n.endswith((".entry", ".lock"))]
        if len(paths) > _MAX_ENTRIES:
            for path in sorted(paths, key=os.path.getmtime)[: -_MAX_ENTRIES // 2]:
                os.unlink(path)
    except OSError:
        pass


def _lock(path: str, timeout: float) -> int | None:
    """Take a lock that the system drops when its holder dies. Without one, work is done twice."""
    try:
        file = os.open(path, os.O_CREAT | os.O_RDWR | _OPEN, 0o600)
    except OSError:
        return None
    deadline = time.monotonic() + timeout
    while not _set_lock(file, True) and time.monotonic() < deadline:
        time.sleep(0.02)
    return file


def _unlock(file: int | None) -> None:
    if file is not None:
        _set_lock(file, False)  # closing is not enough if another thread has forked
        os.close(file)


def _set_lock(file: int, take: bool) -> bool:
    """False if another process holds the lock."""
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file, msvcrt.LK_NBLCK if take else msvcrt.LK_UNLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if take else fcntl.LOCK_UN)
    except OSError as error:
        return not isinstance(error, (BlockingIOError, PermissionError))
    return True


def directory() -> str:
    """The first directory that can hold the cache, which is made if need be; or else empty."""
    if (chosen := os.environ.get("WHEELSET_CACHE")) and _make(chosen):
        return os.path.abspath(chosen)
    if sys.platform == "win32":
        places = [(os.environ.get(name, ""), "wheelset-gpu") for name in ("LOCALAPPDATA", "TEMP")]
    else:
        home, usual = (
            os.path.expanduser("~"),
            "Library/Caches" if sys.platform == "darwin" else ".cache",
        )
        # Under sudo the home is another's, and a directory of root's in it would lock them out.
        is_own = os.path.isdir(home) and os.stat(home).st_uid == os.geteuid()
        places = [(os.environ.get("XDG_CACHE_HOME") or f"{home}/{usual}" * is_own, "wheelset-gpu")]
        for parent in (os.environ.get("TMPDIR", ""), "/tmp", "/dev/shm"):
            places.append((parent, f"wheelset-gpu-{os.geteuid()}"))
    paths = (os.path.join(parent, name) for parent, name in places if os.path.isabs(parent))
    return next((path for path in paths if _make(path) and _is_private(path)), "")


def _make(directory: str) -> bool:
    try:
        os.makedirs(directory, 0o700, exist_ok=True)
    except OSError:
        return False
    return os.access(directory, os.W_OK | os.X_OK)


def _is_private(directory: str) -> bool:
    """Whether nobody else can write there. In /tmp, anyone could have made the directory first."""
    if sys.platform == "win32":
        return True
    status = os.lstat(directory)
    is_closed = status.st_uid == os.geteuid() and not status.st_mode & 0o022
    return is_closed and not os.path.islink(directory)
