"""The stubs that make ELF files bind to a variant's libraries as they would in its own wheel."""

import posixpath
from collections.abc import Mapping
from dataclasses import dataclass

from wheelset.formats import stubs
from wheelset.formats.binaries.linking import search_directories
from wheelset.formats.manifest import Layer
from wheelset.steps.merge.builds import Build


@dataclass(frozen=True)
class View:
    """The binaries that a process sees, by original path."""

    builds: Mapping[str, Build]
    """The build that each comes from."""
    stored: Mapping[str, str]
    replaced: tuple[str, ...] = ()
    """Those that are not the baseline's, the topmost layer's first."""

    @classmethod
    def of(cls, baseline: Build, moved: Mapping[str, str]) -> "View":
        return cls(dict.fromkeys(baseline.binaries, baseline), moved)

    def under(self, build: Build, layer: Layer) -> "View":
        own = [name for name in layer.files if name in build.binaries]
        builds = {**self.builds, **dict.fromkeys(own, build)}
        return View(builds, {**self.stored, **layer.files}, (*own, *self.replaced))


def order(view: View, entry: str) -> list[tuple[str, str | None]]:
    """The dynamic linker's breadth-first order: each needed name, with our file if it is one."""
    found: list[tuple[str, str | None]] = [("", entry)]
    seen = {entry}
    for _, name in found:
        if name is None:
            continue
        build = view.builds[name]
        for needed in build.binaries[name].needed:
            file = build.links[name].get(needed)
            file = build.symlinks.get(file, file) if file else None
            if (file or needed) not in seen:
                seen.add(file or needed)
                found.append((needed, file if file in view.builds else None))
    return found


def stub(view: View, entry: str, directory: str) -> bytes | None:
    """The stub for a binary, to store in `directory`. None if it links to no replaced library."""
    build = view.builds.get(entry)
    if build is None or build.binaries[entry].format != "elf":
        return None
    listed, replaced = order(view, entry), set(view.replaced)
    last = max((i for i, (_, name) in enumerate(listed) if i and name in replaced), default=0)
    if not last:
        return None
    # The rest follow by themselves. The stub searches wherever the listed files would have.
    listed = listed[: last + 1]
    own = [name for _, name in listed if name]
    directories = [
        f for name in own for f in search_directories(name, view.builds[name].binaries[name])
    ]
    directories += [posixpath.dirname(name) for name in own]

    if build.musl:  # it expands $ORIGIN in search paths alone
        first = [name for name in (*view.replaced, entry) if name in own]
        homes = [(posixpath.dirname(view.stored.get(name, name)), name) for name in first]
        # A copy that lies beside its original has the baseline's libraries for neighbours.
        directories[:0] = [home for home, name in homes if home != posixpath.dirname(name)]
        names = [
            posixpath.basename(view.stored.get(name, name)) if name else n for n, name in listed
        ]
    else:
        # An unchanged library is asked for by name, so that one which is loaded already wins. The
        # name could also lead to a copy that stands for a link.
        linked = {posixpath.basename(name) for name in build.symlinks}
        names = [
            from_origin(directory, view.stored.get(name, name))
            if name and (name in replaced or needed in linked or not needed or "/" in needed)
            else needed
            for needed, name in listed
        ]
    binary = build.binaries[entry]
    paths = [from_origin(directory, each) for each in dict.fromkeys(directories)]
    return stubs.make(binary.arch, names, list(dict.fromkeys(paths)), binary.uses_rpath)


def from_origin(directory: str, target: str) -> str:
    """The path of `target` for a binary in `directory`. Both are relative to site-packages."""
    # Rooted deep enough for a search path that leaves site-packages.
    root = "/_/_/_/_/_/_/_/_"
    return f"$ORIGIN/{posixpath.relpath(f'{root}/{target}', f'{root}/{directory}')}".removesuffix(
        "/."
    )
