"""Remembering reports and verdicts between imports. Every failure here only costs time.

An entry is one file, named by a hash of everything that its value depends on, and replaced in one
step. Values hold no path, so no entry can make the loader open a file.
"""

from __future__ import annotations

import marshal
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Mapping
    from typing import Any

    Results = dict[str, dict[str, Any]]

DAY = 24 * 3600
_FIRST_RETRY, _LAST_RETRY = 60, 3600
_MAX_ENTRIES, _MAX_BYTES = 512, 1 << 22
_PREFIX = "wheelset-"
_OPEN = getattr(os, "O_BINARY", 0) | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_NOFOLLOW", 0)


class Cache:
    def __init__(self) -> None:
        self.directory = next(_directories(), None)

    def fetch(
        self,
        keys: Mapping[str, object],
        compute: Callable[[list[str]], Results],
        *,
        lifetime: float,
        patience: float,
        retry: bool,
    ) -> Results:
        """The result for each name in `keys`, computing those that are missing or too old.

        Of many processes that miss at once, one computes, and the rest wait up to `patience`
        seconds for it. A result with an `error` lasts a day, or much less if it is `transient`.
        With `retry`, it is not believed at all.
        """
        if not self.directory:
            return compute(list(keys))
        paths = {name: self._path(key, "entry") for name, key in keys.items()}
        results: Results = {}
        faults = {}

        def missing() -> list[str]:
            for name in paths.keys() - results.keys():
                result, faults[name], age = _read(paths[name])
                if result is None or (retry and "error" in result):
                    continue
                if age < _lifetime(result, faults[name], lifetime):
                    results[name] = result
            return [name for name in paths if name not in results]

        if missing():
            with _Lock(self._path(keys, "lock"), patience):
                names = missing()
                if names:
                    for name, result in compute(names).items():
                        results[name] = result
                        _write(
                            paths[name], result, faults[name] + 1 if result.get("transient") else 0
                        )
            _prune(self.directory)
        return results

    def first_time(self, key: object) -> bool:
        """True for one caller ever. Never true where that could not be remembered."""
        if not self.directory:
            return False
        try:
            os.close(os.open(self._path(key, "told"), os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        except OSError:
            return False
        return True

    def _path(self, key: object, kind: str) -> str:
        text = ascii(key)
        if hasattr(sys, "_MEIPASS"):  # a one-file app runs from a new directory at each start
            text = text.replace(ascii(sys._MEIPASS)[1:-1], "")
        return os.path.join(self.directory or "", f"{_PREFIX}{_hash(text.encode()).hex()}.{kind}")


def _hash(data: bytes) -> bytes:
    """SipHash, as for .pyc files. Importing hashlib takes longer than a whole cached choice."""
    try:
        return bytes(__import__("_imp").source_hash(0, data))
    except (ImportError, AttributeError, TypeError):
        from importlib.util import source_hash

        return source_hash(data)


def _lifetime(result: Mapping[str, Any], faults: int, otherwise: float) -> float:
    if result.get("transient"):
        # Ever longer, so that a driver that always hangs does not stall an import each minute.
        return min(_FIRST_RETRY << min(max(faults - 1, 0), 10), _LAST_RETRY)
    return DAY if "error" in result else otherwise


def _read(path: str) -> tuple[dict[str, Any] | None, int, float]:
    """An entry's result, its count of transient faults in a row, and its age."""
    try:
        with open(os.open(path, os.O_RDONLY | _OPEN), "rb", buffering=0) as file:
            status = os.fstat(file.fileno())
            data = file.read(min(status.st_size, _MAX_BYTES)) or b""
        if data[:8] == _checksum(path, data[8:]):
            result, faults = marshal.loads(data[8:])
            return result, faults, abs(time.time() - status.st_mtime)
    except (OSError, ValueError, EOFError, TypeError):
        pass
    return None, 0, 0


def _checksum(path: str, data: bytes) -> bytes:
    return _hash(os.path.basename(path).encode() + data)


def _write(path: str, result: Mapping[str, Any], faults: int) -> None:
    data = marshal.dumps((dict(result), faults))
    partial = f"{path}.{os.urandom(4).hex()}.entry"
    try:
        with open(partial, "xb") as file:
            file.write(_checksum(path, data) + data)
        os.replace(partial, path)
    except OSError:
        pass  # what is left is pruned in its turn


def _prune(directory: str) -> None:
    try:
        ours = [
            entry
            for entry in list(os.scandir(directory))
            if entry.name.startswith(_PREFIX) and entry.name.endswith((".entry", ".lock"))
        ]
        if len(ours) > _MAX_ENTRIES:
            for entry in sorted(ours, key=lambda e: e.stat().st_mtime)[: -_MAX_ENTRIES // 2]:
                os.unlink(entry.path)
    except OSError:
        pass


class _Lock:
    """A lock that the system drops when its holder dies. Without one, work is only done twice."""

    def __init__(self, path: str, patience: float) -> None:
        self._path, self._deadline = path, time.monotonic() + patience
        self._file: int | None = None

    def __enter__(self) -> None:
        try:
            self._file = os.open(self._path, os.O_CREAT | os.O_RDWR | _OPEN, 0o600)
            while not _lock(self._file, True) and time.monotonic() < self._deadline:
                time.sleep(0.02)
        except OSError:
            pass

    def __exit__(self, *exception: object) -> None:
        if self._file is not None:
            try:
                _lock(self._file, False)  # closing is not enough if another thread has forked
            except OSError:
                pass
            os.close(self._file)


def _lock(file: int, take: bool) -> bool:
    try:
        if sys.platform == "win32":
            import msvcrt

            msvcrt.locking(file, msvcrt.LK_NBLCK if take else msvcrt.LK_UNLCK, 1)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB if take else fcntl.LOCK_UN)
    except (BlockingIOError, PermissionError):
        return False
    return True


def _directories() -> Iterator[str]:
    """The directories that can hold the cache, best first. Each is made when it is reached."""
    chosen = os.environ.get("WHEELSET_CACHE")
    if chosen and _make(chosen):
        yield os.path.abspath(chosen)
    if sys.platform == "win32":
        places = [(os.environ.get(name, ""), "wheelset-gpu") for name in ("LOCALAPPDATA", "TEMP")]
    else:
        home = os.path.expanduser("~")
        usual = "Library/Caches" if sys.platform == "darwin" else ".cache"
        # Under sudo the home is another's, and a directory of root's in it would lock them out.
        cache = os.environ.get("XDG_CACHE_HOME") or (f"{home}/{usual}" if _ours(home) else "")
        temporary = (os.environ.get("TMPDIR", ""), "/tmp", "/dev/shm")
        places = [(cache, "wheelset-gpu")]
        places += [(parent, f"wheelset-gpu-{os.geteuid()}") for parent in temporary]
    for parent, name in places:
        directory = os.path.join(parent, name)
        if os.path.isabs(parent) and _make(directory) and _private(directory):
            yield directory


def _make(directory: str) -> bool:
    try:
        if not os.path.isdir(directory):
            os.makedirs(directory, 0o700, exist_ok=True)
    except OSError:
        return False
    return os.access(directory, os.W_OK | os.X_OK)


def _ours(path: str) -> bool:
    try:
        return sys.platform == "win32" or os.stat(path).st_uid == os.geteuid()
    except OSError:
        return False


def _private(directory: str) -> bool:
    """Whether nobody else can write there. In /tmp, anyone could have made the directory first."""
    if sys.platform == "win32":
        return True
    return (
        _ours(directory)
        and not os.path.islink(directory)
        and not os.stat(directory).st_mode & 0o022
    )
