"""Keeping a private copy of the source exact, without copying what is still right."""

import contextlib
import hashlib
import os
import shutil
import stat
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import msgspec

from wheelset.system import files
from wheelset.system.errors import GateError


class Identity(NamedTuple):
    """What a file of the source was when the release began."""

    link: str
    sha256: str
    size: int
    executable: bool


_State = dict[str, tuple[str, int, int]]


def identify(path: Path) -> Identity:
    link = ascii(os.readlink(path)) if path.is_symlink() else ""
    if path.is_dir():
        inside = {ascii(name): files.sha256(file) for name, file in files.listing(path).items()}
        return Identity(link, files.digest(inside), 0, False)
    if not path.exists():
        return Identity(link, "", 0, False)
    with path.open("rb") as file:
        digest, size = hashlib.file_digest(file, "sha256").hexdigest(), file.tell()
    return Identity(link, digest, size, bool(path.stat().st_mode & stat.S_IXUSR))


def update(root: Path, identities: Mapping[str, Identity], directory: Path) -> None:
    """Make `directory` hold just these files of `root`. An identity changes when its file does.

    Whatever a build added is removed, and whatever it touched is copied again.
    """
    state_file = directory.with_name(f"{directory.name}.state")
    earlier: _State = {}
    with contextlib.suppress(OSError, msgspec.DecodeError):
        earlier = msgspec.msgpack.decode(state_file.read_bytes(), type=_State)
    parents = {""}
    for path in identities:
        while (path := path.rpartition("/")[0]) not in parents:
            parents.add(path)

    kept: _State = {}
    for parent in sorted(parents):  # each comes before what is in it
        os.makedirs(directory / parent, exist_ok=True)
        for entry in list(os.scandir(directory / parent)):
            path = f"{parent}/{entry.name}".lstrip("/")
            if entry.is_dir(follow_symlinks=False):
                if path not in parents:
                    files.remove(Path(entry.path))
            elif (state := _state(identities.get(path), entry.path)) == earlier.get(ascii(path)):
                kept[ascii(path)] = state
            else:
                os.unlink(entry.path)

    for path, identity in identities.items():
        if ascii(path) not in kept and _copy(root, root / path, directory / path, identity):
            kept[ascii(path)] = _state(identity, directory / path)
    files.write(state_file, msgspec.msgpack.encode(kept))


def _state(identity: Identity | None, path: str | Path) -> tuple[str, int, int]:
    status = os.lstat(path)
    # On Windows ctime is the time of creation; elsewhere mtime can be set back, and ctime cannot.
    return str(identity), status.st_ctime_ns, status.st_mtime_ns


def _copy(root: Path, source: Path, target: Path, identity: Identity) -> bool:
    if source.is_symlink() and source.resolve().is_relative_to(root):
        target.symlink_to(os.path.relpath(source.resolve(), source.parent))
    elif source.is_dir():  # a link that leaves the source is replaced by what it points to
        shutil.copytree(source, target, ignore_dangling_symlinks=True)
    elif identity.sha256:
        with contextlib.suppress(FileNotFoundError):
            shutil.copyfile(source, target)
            os.truncate(target, identity.size)  # one that has only grown since is still to be had
        if not target.exists() or files.sha256(target) != identity.sha256:
            target.unlink(missing_ok=True)
            raise GateError(f"{source} changed during the release; run it again")
        target.chmod(0o755 if identity.executable else 0o644)
        # make and Cython compare times to decide whether a generated file is stale.
        os.utime(target, ns=(source.stat().st_atime_ns, source.stat().st_mtime_ns))
    return os.path.lexists(target)
