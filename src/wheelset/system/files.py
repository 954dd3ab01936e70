"""Hashing files, and replacing files and directories so that nobody sees them half written."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

import msgspec

# Hashing this much outlasts a tick of the file system's clock, so any later change shows.
_WORTH_REMEMBERING = 32 << 20


def sha256(path: Path) -> str:
    status = path.stat()
    if status.st_size < _WORTH_REMEMBERING:
        return _sha256.__wrapped__(path)
    return _sha256(path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@cache
def _sha256(path: Path, *fingerprint: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(value: object, convert: Callable[[Any], object] = os.fspath) -> str:
    """A hash of anything that can be written as JSON, once `convert` has had what cannot."""
    return hashlib.sha256(msgspec.json.encode(value, enc_hook=convert)).hexdigest()


def listing(directory: Path) -> dict[str, Path]:
    """Every file below a directory, by its relative POSIX path, in order."""
    found = {}
    for parent, _, names in os.walk(directory):
        prefix = f"{Path(parent).relative_to(directory).as_posix()}/".removeprefix("./")
        found.update({prefix + name: Path(parent, name) for name in names})
    return dict(sorted(found.items()))


def matches(path: str, globs: Iterable[str]) -> bool:
    """Whether a glob matches a POSIX path or its base name."""
    return any(fnmatchcase(path, g) or fnmatchcase(path.rpartition("/")[2], g) for g in globs)


def to_json(value: object) -> bytes:
    return msgspec.json.format(msgspec.json.encode(value)) + b"\n"


def write(path: Path, data: bytes) -> None:
    """Replace a file in one step."""
    with _replacing(path) as partial:
        partial.write_bytes(data)


def copy(source: Path, path: Path) -> None:
    """Replace a file with a copy of another, in one step."""
    with _replacing(path) as partial:
        shutil.copyfile(source, partial)


@contextmanager
def _replacing(path: Path) -> Iterator[Path]:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def empty_directory(path: Path) -> Path:
    remove(path)
    path.mkdir(parents=True)
    return path


def remove(directory: Path) -> None:
    """Delete a directory if it exists, read-only files and all."""
    shutil.rmtree(directory, ignore_errors=True)
    if directory.exists():
        for path in [directory, *directory.rglob("*")]:
            if not path.is_symlink():
                path.chmod(0o700)
        shutil.rmtree(directory)
