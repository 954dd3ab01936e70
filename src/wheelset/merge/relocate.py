"""Mending a binary so that it works from a variant's folder, in place of the baseline's."""

import posixpath
import shutil
from pathlib import Path

from wheelset import host, process
from wheelset.binaries import Binary


def relocate(
    source: Path, target: Path, binary: Binary, original: str, stored: str, link_name: str | None
) -> None:
    """Copy a binary that belongs at `original` and will be at `stored`.

    The loader opens it first, and the system then takes it for the library that others link to
    as `link_name`, provided that the library calls itself exactly that.
    """
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)
    if binary.format != "elf":
        return
    patchelf = host.bundled("patchelf")
    if link_name and link_name != binary.soname:
        process.run([patchelf, "--set-soname", link_name, target])
    search_paths = tuple(_moved(entry, original, stored) for entry in binary.search_paths)
    if search_paths != binary.search_paths:
        kind = ["--force-rpath"] if binary.uses_rpath else []
        process.run([patchelf, *kind, "--set-rpath", ":".join(search_paths), target])


def _moved(entry: str, original: str, stored: str) -> str:
    """A search path that leads from `stored` to where it led from `original`."""
    origin, _, rest = entry.partition("/")
    if origin not in ("$ORIGIN", "${ORIGIN}"):
        return entry
    to_site = "/".join([".."] * stored.count("/"))
    return (
        f"$ORIGIN/{posixpath.normpath(posixpath.join(to_site, posixpath.dirname(original), rest))}"
    )
