"""Keeping the directories that a wheel was built in out of its reach, as they are for its users.

A binary that reads a file by a path from its build works on the build machine and nowhere else.
"""

import json
import logging
import os
import re
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from wheelset.formats import wheels
from wheelset.system import files, process, resources

log = logging.getLogger(__name__)

# One of these marks the top of a source tree or of a build directory.
_SOURCE_MARKERS = ("pyproject.toml", "setup.py", "CMakeLists.txt", "meson.build", "Cargo.toml")
_MARKERS = (*_SOURCE_MARKERS, "CMakeCache.txt", "build.ninja")
_CHUNK, _LONGEST_PATH = 1 << 24, 1024


@dataclass(frozen=True)
class Hidden:
    """The directories that the processes under test cannot see."""

    directories: Sequence[Path] = ()
    wrapper: Sequence[str] = ()
    """The words that go before a command to hide them from it."""
    aliases: Mapping[Path, Path] = field(default_factory=dict)
    """Where such a command still sees each, so that it can run a check file from there."""

    def visible(self, path: Path) -> Path:
        for directory, alias in self.aliases.items():
            if path.is_relative_to(directory):
                return alias / path.relative_to(directory)
        return path


@contextmanager
def moved_away(directories: Sequence[Path], stash: Path) -> Iterator[Hidden]:
    """Hide a release's own directories, on any system. No build may run meanwhile."""

    def restore() -> None:
        for directory in directories:
            if (stash / directory.name).exists() and not directory.exists():
                (stash / directory.name).rename(directory)
        files.remove(stash)

    restore()  # a run that was killed left them there
    stash.mkdir(parents=True)
    try:
        for directory in filter(Path.exists, directories):
            directory.rename(stash / directory.name)
        yield Hidden(directories)
    finally:
        restore()


def named_by(paths: Iterable[Path]) -> list[Path]:
    """The source trees and build directories of this machine that any of these wheels names."""
    if os.name != "posix":
        return []
    tops = b"|".join(map(re.escape, os.listdir(b"/")))
    pattern = re.compile(rb"/(?=((?:%b)\b[^\0\r\n\"']{0,%d}))" % (tops, _LONGEST_PATH))
    strings = {
        found for path in paths for data in _contents(path) for found in pattern.findall(data)
    }
    # A path may hold spaces, or be one word of a command line.
    candidates = {Path("/", os.fsdecode(s)) for each in strings for s in (each, each.split()[0])}
    shared = {Path(tempfile.gettempdir()), Path("/tmp"), Path.home(), *Path.home().parents}
    is_tree = {
        directory: directory not in shared and any(os.path.isfile(directory / m) for m in _MARKERS)
        for directory in {each for path in candidates for each in (path, *path.parents)}
    }
    nearest = (next(filter(is_tree.get, (path, *path.parents)), None) for path in candidates)
    trees = {tree.resolve() for tree in nearest if tree}
    return sorted(tree for tree in trees if trees.isdisjoint(tree.parents))


def _contents(path: Path) -> Iterator[bytes]:
    with wheels.open_wheel(path) as archive:
        metadata = f"{wheels.dist_info(archive)}/"
        for name in (name for name in archive.namelist() if not name.startswith(metadata)):
            with archive.open(name) as member:
                overlap = b""
                while chunk := member.read(_CHUNK):
                    yield overlap + chunk
                    overlap = chunk[-_LONGEST_PATH:]


def masked(directories: Sequence[Path], needed: Iterable[Path], scratch: Path) -> Hidden:
    """Hide directories that are not ours to move, but for the `needed` ones inside them."""
    needed = {path.resolve() for path in needed if path.is_dir()}
    directories = [each for each in directories if each not in needed]
    if not directories:
        return Hidden()
    aliases = {each: files.empty_directory(scratch / str(n)) for n, each in enumerate(directories)}
    request = {
        "hidden": {str(directory): str(alias) for directory, alias in aliases.items()},
        "kept": sorted(str(path) for path in needed if not aliases.keys().isdisjoint(path.parents)),
    }
    python = [sys.executable, "-I", "-S"]
    wrapper = [*python, str(resources.SHIPPED / "hide.py"), json.dumps(request)]
    obstacle = "that needs Linux"
    if sys.platform == "linux":
        result = process.run([*wrapper, *python, "-c", ""], check=False)
        if not result.returncode:
            return Hidden(directories, wrapper, aliases)
        obstacle = result.tail(1)
    names = ", ".join(map(str, directories))
    log.warning("the wheel names %s, which cannot be hidden from it here: %s", names, obstacle)
    return Hidden()
