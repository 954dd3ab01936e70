"""Making the paths in a built wheel lead to the wheel's own files, and to none of this machine."""

import os
import posixpath
import re
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from wheelset.formats import binaries
from wheelset.formats.binaries import Binary
from wheelset.formats.binaries.linking import search_folders
from wheelset.system import host, process


@dataclass(frozen=True)
class Mended:
    changed: bool
    folders: list[str]
    """Those taken out of search paths. Repair may still have to bundle libraries from them."""


def mend(paths: Mapping[str, Path], found: Mapping[str, Binary], work: Path) -> Mended:
    """Edit an unpacked wheel's files in place.

    A project that copies binaries out of its build tree leaves them looking for each other there,
    and repair would bundle a second copy of each. One that preloads its libraries gives them no
    path to each other, and repair would stop. pyenv and conda add their own folder to every
    extension that setuptools links.
    """
    local = (work, Path(sys.base_prefix, "lib"))
    elf = {name: binary for name, binary in found.items() if binary.format == "elf"}
    changed = sum(_mend_pkg_config(name, paths[name]) for name in paths if name.endswith(".pc")) > 0
    removed: list[str] = []
    for name, links in binaries.links(elf).items():
        binary = elf[name]
        stale = [e for e in binary.search_paths if Path(e) in local or work in Path(e).parents]
        homes = (posixpath.dirname(library) or "." for library in links.values() if library)
        unreached = [home for home in homes if home not in search_folders(name, binary)]
        if not (stale or unreached) or name.partition("/")[0].endswith(".data"):
            continue
        own = [f"$ORIGIN/{_relative(home, name)}".removesuffix("/.") for home in unreached]
        kept = [entry for entry in binary.search_paths if entry and entry not in stale]
        kind = ["--force-rpath"] if binary.uses_rpath else []
        # Setting a path wipes the old text from the file; removing it would not.
        entries = ":".join(dict.fromkeys([*kept, *own])) or "$ORIGIN"
        process.run([host.bundled("patchelf"), *kind, "--set-rpath", entries, paths[name]])
        changed, removed = True, [*removed, *stale]
    return Mended(changed, list(dict.fromkeys(removed)))


def _mend_pkg_config(name: str, path: Path) -> bool:
    """These name the random folder that scikit-build-core staged the wheel in."""
    staging = re.escape(os.fsencode(tempfile.gettempdir())) + rb"/[^/\n]+/wheel/platlib"
    text, count = re.subn(
        staging, f"${{pcfiledir}}/{_relative('.', name)}".encode(), path.read_bytes()
    )
    path.write_bytes(text)
    return bool(count)


def _relative(folder: str, name: str) -> str:
    """The way from a file of the wheel to one of its folders."""
    return posixpath.relpath(f"/{folder}", posixpath.dirname(f"/{name}"))
