"""Giving a built wheel's Mach-O files run paths to the wheel's own libraries.

CMake removes a library's run paths when it installs it. delocate then cannot find what the library
needs, and stops.
"""

from __future__ import annotations

import posixpath
import re
import subprocess
import tempfile
import zipfile
from pathlib import Path

from . import rpaths

_MAGIC = (b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")
_NEEDED = re.compile(r"cmd LC_\w+_DYLIB(?<!LC_ID_DYLIB)\s+cmdsize \d+\s+name @rpath/(.+) \(offset")
_RPATH = re.compile(r"cmd LC_RPATH\s+cmdsize \d+\s+path (.+) \(offset")


def fix(wheel: Path) -> None:
    """Edit a wheel in place, with Apple's tools. delocate signs the changed files afterwards."""
    with tempfile.TemporaryDirectory(dir=wheel.parent) as scratch:
        with zipfile.ZipFile(wheel) as archive:
            names = [name for name in archive.namelist() if _is_macho(archive, name)]
            paths = {name: Path(archive.extract(name, scratch)) for name in names}
        changed = {}
        for name, path in paths.items():
            # otool fails on a Java class, which has the magic number of a universal binary.
            commands = subprocess.run(["otool", "-l", path], capture_output=True, text=True).stdout
            old = list(dict.fromkeys(_RPATH.findall(commands)))
            if added := _missing(name, _NEEDED.findall(commands), old, names):
                # They go first: delocate would bundle a second copy from a build directory.
                _edit(path, "-delete_rpath", old)
                _edit(path, "-add_rpath", [*added, *old])
                changed[name] = path
        if changed:
            rpaths.replace_members(wheel, paths, changed, Path(scratch, wheel.name))


def _is_macho(archive: zipfile.ZipFile, name: str) -> bool:
    with archive.open(name) as file:
        return file.read(4) in _MAGIC


def _missing(name: str, needed: list[str], present: list[str], members: list[str]) -> list[str]:
    """The run paths that a file needs besides those `present`, to reach the wheel's libraries."""
    added: list[str] = []
    for library in needed:
        homes = [each[: -len(library)] for each in members if f"/{each}".endswith(f"/{library}")]
        ways = [posixpath.normpath(rpaths.relative(home or ".", name)) for home in homes]
        reached = {
            posixpath.normpath(entry.replace("@loader_path", ".", 1))
            for entry in (*added, *present)
        }
        if ways and reached.isdisjoint(ways):
            nearest = min(ways, key=lambda way: (way.count(".."), len(way)))
            added.append(f"@loader_path/{nearest}".removesuffix("/."))
    return added


def _edit(path: Path, option: str, entries: list[str]) -> None:
    if entries:
        arguments = [word for entry in entries for word in (option, entry)]
        subprocess.run(["install_name_tool", *arguments, str(path)], check=True)
