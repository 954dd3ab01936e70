"""Remembering reports and verdicts between imports. Every failure here only costs time.

An entry is one file, named by a hash of everything that its value depends on, and replaced in one
step. Values hold no path, so no entry can make the loader open a file.
"""

import marshal
import os
import sys
import time
from binascii import crc32  # importing hashlib takes longer than a whole cached choice

from ..report import warn
from . import Table, system
from .files import listing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

DAY = 24 * 3600
_FIRST_RETRY, _LAST_RETRY, _SLOW = 60, 3600, 2
_MAX_ENTRIES, _MAX_BYTES, _PRUNED = 512, 1 << 22, (".entry", ".lock")
_OPEN = getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0)


class Cache:
    def __init__(self, name: str, retry: bool) -> None:
        """`name` is the distribution's, for warnings. With `retry`, no stored fault is believed."""
        self._name, self._retry = name, retry

    def fetch(
        self, key: object, compute: "Callable[[], Table]", work: str, limit: float, lifetime: float
    ) -> Table:
        """A result. Of many processes that miss at once, one computes it and the rest wait."""
        path = _path(key, "entry")
        if (result := self._recall(path, lifetime)[0]) is not None:
            return result
        from threading import Timer

        timer = Timer(_SLOW, warn, (self._name, f"waiting for {work}, for up to {limit:g} s"))
        timer.start()
        lock = None
        try:
            lock = _lock(_path(key, "lock"), limit + 5)
            result, faults = self._recall(path, lifetime)
            if result is None:
                result = compute()
                _store(path, result, faults + 1 if result.get("transient") else 0)
            return result
        finally:
            timer.cancel()
            timer.join()
            if lock is not None:
                _is_refused(lock, take=False)  # closing is not enough if another thread has forked
                os.close(lock)

    def _recall(self, path: str, lifetime: float) -> "tuple[Table | None, int]":
        """An entry's result if that still holds, and its count of transient faults in a row."""
        try:
            with open(os.open(path, os.O_RDONLY | _OPEN), "rb", buffering=0) as file:
                status = os.fstat(file.fileno())
                data = file.read(min(status.st_size, _MAX_BYTES)) or b""
            if data[:4] != _checksum(path, data[4:]):
                return None, 0
            result, faults = marshal.loads(data[4:])
        except (OSError, ValueError, EOFError, TypeError):
            return None, 0
        if faults:  # ever longer, so that a driver that hangs does not stall an import each minute
            lifetime = min(_FIRST_RETRY << min(faults - 1, 10), _LAST_RETRY)
        if "error" in result:
            lifetime = 0 if self._retry else min(lifetime, DAY)
        return result if abs(time.time() - status.st_mtime) < lifetime else None, faults

    def warn_once(self, key: object, message: str) -> None:
        """Where that cannot be remembered, every process warns."""
        try:
            os.close(os.open(_path((key, message), "told"), os.O_CREAT | os.O_EXCL, 0o600))
        except FileExistsError:
            return
        except OSError:
            pass
        warn(self._name, message)


def directory() -> str:
    """The first directory that can hold the cache, which is made if need be; or else empty."""
    chosen = os.environ.get("WHEELSET_CACHE", "")
    for place in (chosen, *system.cache_places()):
        try:
            os.makedirs(place, 0o700, exist_ok=True)
            if os.access(place, os.W_OK | os.X_OK) and (
                place == chosen or system.is_private(place)
            ):
                return os.path.abspath(place)
        except OSError:
            continue
    return ""


def _path(key: object, kind: str) -> str:
    """Empty if there is no directory, so that opening it fails."""
    # A one-file app runs from a new directory at each start.
    text = ascii(key).replace(ascii(getattr(sys, "_MEIPASS", ""))[1:-1], "").encode()
    name = f"wheelset-{crc32(text):08x}{crc32(text[::-1]):08x}.{kind}"
    return (place := directory()) and os.path.join(place, name)


def _checksum(path: str, data: bytes) -> bytes:
    return crc32(os.path.basename(path).encode() + data).to_bytes(4, "big")


def _store(path: str, result: Table, faults: int) -> None:
    """Write an entry, and drop the oldest if there are too many."""
    data, partial = marshal.dumps((result, faults)), path and f"{path}.{os.urandom(4).hex()}.entry"
    place = os.path.dirname(path)
    names = [n for n in listing(place) if n.startswith("wheelset-") and n.endswith(_PRUNED)]
    try:
        with open(partial, "xb") as file:
            file.write(_checksum(path, data) + data)
        os.replace(partial, path)
        paths = [os.path.join(place, name) for name in names if len(names) >= _MAX_ENTRIES]
        for old in sorted(paths, key=os.path.getmtime)[: -_MAX_ENTRIES // 2]:
            os.unlink(old)
    except OSError:
        pass


def _lock(path: str, seconds: float) -> "int | None":
    """Take a lock that the system drops when its holder dies. Without one, work is done twice."""
    try:
        file = os.open(path, os.O_CREAT | os.O_RDWR | _OPEN, 0o600)
    except OSError:
        return None
    deadline = time.monotonic() + seconds
    while _is_refused(file, take=True) and time.monotonic() < deadline:
        time.sleep(0.02)
    return file


def _is_refused(file: int, take: bool) -> bool:
    try:
        system.lock(file, take)
    except OSError as error:
        return isinstance(error, (BlockingIOError, PermissionError))
    return False
