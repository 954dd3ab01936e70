"""Taking the folders of the build, and of its Python, out of a wheel's library search paths."""

import posixpath
import sys
from collections.abc import Mapping
from pathlib import Path

from wheelset import binaries, host, process
from wheelset.binaries import Binary


def mend(paths: Mapping[str, Path], found: Mapping[str, Binary], work: Path) -> list[str]:
    """Point each binary at the wheel's own copy of what it links to. Returns the folders taken out.

    A project that copies binaries out of its build tree leaves them looking for each other there,
    and repair would bundle a second copy of each. pyenv and conda add their own folder to every
    extension that setuptools links.
    """
    local = (work, Path(sys.base_prefix, "lib"))
    elf = {name: binary for name, binary in found.items() if binary.format == "elf"}
    removed: list[str] = []
    for name, links in binaries.links(elf).items():
        binary = elf[name]
        stale = [e for e in binary.search_paths if Path(e) in local or work in Path(e).parents]
        if not stale:
            continue
        folder = posixpath.dirname(f"/{name}")
        targets = (posixpath.dirname(f"/{to}") for to in links.values() if to)
        own = [f"$ORIGIN/{posixpath.relpath(to, folder)}".removesuffix("/.") for to in targets]
        kept = [entry for entry in binary.search_paths if entry and entry not in stale]
        kind = ["--force-rpath"] if binary.uses_rpath else []
        # Setting a path wipes the old text from the file; removing it would not.
        entries = ":".join(dict.fromkeys([*own, *kept])) or "$ORIGIN"
        process.run([host.bundled("patchelf"), *kind, "--set-rpath", entries, paths[name]])
        removed += stale
    return list(dict.fromkeys(removed))
