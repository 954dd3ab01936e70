"""Keeping a private copy of the source exact, without copying what is still right."""

import contextlib
import os
import shutil
import stat
from collections.abc import Mapping
from pathlib import Path

import msgspec

from wheelset.system import files

_State = dict[str, tuple[str, int, int]]


def update(root: Path, identities: Mapping[str, str], folder: Path) -> None:
    """Make `folder` hold just these files of `root`. An identity changes when its file does.

    Whatever a build added is removed, and whatever it touched is copied again.
    """
    ledger = folder.with_name(f"{folder.name}.ledger")
    earlier: _State = {}
    with contextlib.suppress(OSError, msgspec.DecodeError):
        earlier = msgspec.msgpack.decode(ledger.read_bytes(), type=_State)
    parents = {""}
    for path in identities:
        while (path := path.rpartition("/")[0]) not in parents:
            parents.add(path)

    kept: _State = {}
    for parent in sorted(parents):  # each comes before what is in it
        os.makedirs(folder / parent, exist_ok=True)
        for entry in list(os.scandir(folder / parent)):
            path = f"{parent}/{entry.name}".lstrip("/")
            if entry.is_dir(follow_symlinks=False):
                if path not in parents:
                    files.remove(Path(entry.path))
            elif (state := _state(identities.get(path, ""), entry.path)) == earlier.get(
                ascii(path)
            ):
                kept[ascii(path)] = state
            else:
                os.unlink(entry.path)

    for path, identity in identities.items():
        if ascii(path) not in kept and _copy(root, root / path, folder / path):
            kept[ascii(path)] = _state(identity, folder / path)
    files.write(ledger, msgspec.msgpack.encode(kept))


def _state(identity: str, path: str | Path) -> tuple[str, int, int]:
    status = os.lstat(path)
    # On Windows ctime is the time of creation; elsewhere mtime can be set back, and ctime cannot.
    return identity, status.st_ctime_ns, status.st_mtime_ns


def _copy(root: Path, source: Path, target: Path) -> bool:
    if source.is_symlink() and source.resolve().is_relative_to(root):
        target.symlink_to(os.path.relpath(source.resolve(), source.parent))
    elif source.is_dir():  # a link that leaves the source is replaced by what it points to
        shutil.copytree(source, target, ignore_dangling_symlinks=True)
    elif source.exists():
        shutil.copyfile(source, target)
        target.chmod(0o755 if source.stat().st_mode & stat.S_IXUSR else 0o644)
    return os.path.lexists(target)
