"""Working out what each variant changes, and storing each changed file once."""

import posixpath
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from wheelset.formats.manifest import Layer
from wheelset.steps.merge.builds import Build, is_importable
from wheelset.steps.merge.relocate import place, relocate


def changed(build: Build, reference: Build) -> list[str]:
    """The files of `build` that `reference` lacks or has with other contents."""
    return [
        name
        for name, digest in sorted(build.hashes.items())
        if is_importable(name) and reference.hashes.get(name) != digest
    ]


def same_code(build: Build, other: Build) -> bool:
    return all(other.hashes.get(name) == build.hashes[name] for name in build.binaries)


def dependents(builds: Iterable[Build], names: Iterable[str]) -> set[str]:
    """`names`, and every binary that links to one of them, directly or not."""
    linked_from: dict[str, set[str]] = {}
    for build in builds:
        for name in build.links:
            for library in build.needs(name):
                linked_from.setdefault(library, set()).add(name)
    found = set(names)
    pending = list(found)
    while pending:
        new = linked_from.get(pending.pop(), set()) - found
        found |= new
        pending += new
    return found


def describe(build: Build, files: dict[str, str], names: Iterable[str]) -> Layer:
    """A layer with these `files`, which tells how to import and link each of `names`."""
    known = sorted(name for name in names if name in build.paths)
    return Layer(
        files=files,
        modules={module: name for name in known if (module := build.module_name(name))},
        needs={name: build.needs(name) for name in known if name in build.binaries},
    )


def copies(build: Build) -> dict[str, str]:
    """Each library that a wheel holds again under another name, mapped to one of its names.

    Wheels cannot hold symbolic links, so libx.so, libx.so.1 and libx.so.1.2 become three files.
    """
    first: dict[tuple[str, str], str] = {}
    linked = {library for name in build.links for library in build.needs(name)}
    result = {}
    for name in sorted(build.binaries, key=lambda name: (name not in linked, name)):
        if build.binaries[name].soname and build.binaries[name].format != "pe":
            result[name] = first.setdefault((posixpath.dirname(name), build.hashes[name]), name)
    return {name: kept for name, kept in result.items() if name != kept}


class Store:
    """The variants' files for one wheel."""

    def __init__(self, prefix: str, folder: Path, builds: Sequence[Build]) -> None:
        self._prefix = prefix
        self._folder = folder
        self._link_names = {
            path: needed
            for b in builds
            for found in b.links.values()
            for needed, path in found.items()
        }
        self._stored: dict[tuple[str, str | None], tuple[str, Build]] = {}
        self.contents: dict[str, Path] = {}

    def add(self, build: Build, names: Collection[str], lower: Collection[str]) -> dict[str, str]:
        """Store files of a build, and return where. Those of the `lower` variants are shared."""
        linked_first = sorted(names, key=lambda name: (name not in self._link_names, name))
        return dict(sorted((name, self._add(build, name, lower)) for name in linked_first))

    def _add(self, build: Build, name: str, lower: Collection[str]) -> str:
        binary = build.binaries.get(name)
        if binary is None or binary.format == "pe" or build.module_name(name):
            link_name, identity = None, name
        else:
            link_name = self._link_names.get(name, binary.soname)
            identity = link_name or posixpath.basename(name)
        key = (build.hashes[build.twins.get(name, name)], identity)
        if key in self._stored:
            stored, owner = self._stored[key]
            if owner is build or owner.variant.name in lower:
                return stored
        musl = any(tag.platform.startswith("musllinux") for tag in build.tags)
        stored = f"{self._prefix}/{build.variant.name}/{place(name, link_name, musl)}"
        self._stored[key] = stored, build
        self.contents[stored] = build.paths[name]
        if binary:
            self.contents[stored] = self._folder / stored
            relocate(
                build.paths[name], self.contents[stored], binary, name, stored, link_name, musl
            )
        return stored
