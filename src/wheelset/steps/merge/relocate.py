"""Patching binaries so that a variant's copy of a library can take the place of the baseline's.

Each system has its own rule for using a loaded file when another binary asks for a library by name:

- glibc: the name is the file's SONAME.
- macOS: the name starts with `@rpath/` and is the file's install name.
- musl and Windows: the name is the file's own, which `layout` sees to.
"""

import posixpath
import shutil
from dataclasses import replace
from pathlib import Path

from wheelset.formats import binaries
from wheelset.formats.binaries import Binary, macho_edit
from wheelset.steps.merge.builds import Build
from wheelset.system import files, host, process

_OWN_DIRECTORY = ("$ORIGIN", "${ORIGIN}", "@loader_path")


def relocate(
    source: Path, target: Path, binary: Binary, *, original: str, stored: str, link_name: str | None
) -> None:
    """Copy a binary from `original` to `stored`. Others link to it as `link_name`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)
    search_paths = tuple(_moved(entry, original, stored) for entry in binary.search_paths)
    if binary.format == "macho":
        needed = {name: _moved(name, original, stored) for name in binary.needed}
        if (search_paths, tuple(needed.values())) != (binary.search_paths, binary.needed):
            macho_edit.edit(target, own_name=None, needed=needed, search_paths=search_paths)
    elif binary.format == "elf":
        patchelf = host.bundled("patchelf")
        if link_name and link_name != binary.soname:
            process.run([patchelf, "--set-soname", link_name, target])
        if search_paths != binary.search_paths:
            kind = ["--force-rpath"] if binary.uses_rpath else []
            process.run([patchelf, *kind, "--set-rpath", ":".join(search_paths), target])


def link_by_install_name(build: Build) -> Build:
    """Make a build's Mach-O files ask for each other in the one way that macOS matches by name.

    delocate links by `@loader_path`, which always leads to the baseline's file. The new name is
    the library's path in site-packages, so that no other package's library can have it too.
    """
    images = {name: each for name, each in build.binaries.items() if each.format == "macho"}
    # Copies that stand for symbolic links, or that lie outside the package, must stay equal.
    identity = {name: build.symlinks.get(name, name) for name in images}
    renamed: dict[str, str] = {}
    for name in images:
        for needed, library in build.links[name].items():
            if not (needed.startswith("@rpath/") and needed == images[library].soname):
                renamed[identity[library]] = f"@rpath/{identity[library]}"

    hashes, found, links = dict(build.hashes), dict(build.binaries), dict(build.links)
    for name, binary in images.items():
        own = build.links[name]
        new = {
            old: renamed[identity[file]] for old, file in own.items() if identity[file] in renamed
        }
        if new or identity[name] in renamed:
            site = ["/".join(["@loader_path", *[".."] * name.count("/")])] if new else []
            path, search_paths = build.paths[name], [*binary.search_paths, *site]
            own_name = renamed.get(identity[name])
            macho_edit.edit(path, own_name=own_name, needed=new, search_paths=search_paths)
            hashes[name] = files.digest([hashes[name], own_name, new])
            found[name] = binaries.read(path) or binary
            links[name] = {new.get(old, old): file for old, file in own.items()}
    return replace(build, hashes=hashes, binaries=found, links=links)


def _moved(entry: str, original: str, stored: str) -> str:
    """A path that leads from `stored` to where it led from `original`."""
    origin, _, rest = entry.partition("/")
    if origin not in _OWN_DIRECTORY or posixpath.dirname(original) == posixpath.dirname(stored):
        return entry
    to_site = [".."] * stored.count("/")
    path = posixpath.normpath(posixpath.join(*to_site, posixpath.dirname(original), rest))
    return f"{origin}/{path}"
