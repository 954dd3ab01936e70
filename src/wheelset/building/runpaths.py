"""Taking the build's own folders out of a wheel's library search paths."""

import posixpath
from collections.abc import Mapping
from pathlib import Path

from wheelset import binaries, host, process
from wheelset.binaries import Binary


def mend(paths: Mapping[str, Path], found: Mapping[str, Binary], work: Path) -> bool:
    """Point each binary at the wheel's own copy of what it links to. Returns whether any changed.

    A project that copies binaries out of its build tree leaves them looking for each other there.
    Repair would then bundle a second copy of each, and leave the paths in the first.
    """
    elf = {name: binary for name, binary in found.items() if binary.format == "elf"}
    changed = False
    for name, links in binaries.links(elf).items():
        binary = elf[name]
        stale = [entry for entry in binary.search_paths if Path(entry).is_relative_to(work)]
        if not stale:
            continue
        folder = posixpath.dirname(f"/{name}")
        own = [
            posixpath.relpath(posixpath.dirname(f"/{to}"), folder) for to in links.values() if to
        ]
        # Repair still has to find, and will bundle, what was built and not put in the wheel.
        absent = [needed for needed, to in links.items() if to is None]
        kept = [
            entry
            for entry in filter(None, binary.search_paths)
            if entry not in stale or any(Path(entry, needed).exists() for needed in absent)
        ]
        entries = dict.fromkeys([*(f"$ORIGIN/{path}".removesuffix("/.") for path in own), *kept])
        kind = ["--force-rpath"] if binary.uses_rpath else []
        patchelf = [host.bundled("patchelf"), *kind]
        process.run([*patchelf, "--set-rpath", ":".join(entries) or "$ORIGIN", paths[name]])
        changed = True
    return changed
