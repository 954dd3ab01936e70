"""How a variant's build differs from another, and whether one wheel can stand for both. Pure."""

import posixpath
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass

from wheelset.formats.wheels import VENDORED
from wheelset.steps.merge.builds import Build, is_importable
from wheelset.system import files

# Only builds against the package read these, and what they build must run on every CPU.
FOR_BUILDS = (
    "*.a",
    "*.lib",
    "*.exp",
    "*.pdb",
    "*.pc",
    "*.cmake",
    "*.la",
    "*.o",
    "*.pyc",
    "*.dSYM/*",
)
SAME_CODE = "its code is the same as {}'s"


@dataclass(frozen=True, kw_only=True)
class Rules:
    """What the project and its preset have said about the files."""

    use_baseline: Sequence[str] = ()
    linked_only: Sequence[str] = ()
    cpu_library: str | None = None
    links_as_stubs: bool = False


def changed(build: Build, reference: Build, rules: Rules) -> list[str]:
    """The files of `build` that `reference` lacks or has with other contents."""
    excused = [*FOR_BUILDS, *(() if build.variant.backend else rules.use_baseline)]
    return [
        name
        for name, digest in sorted(build.hashes.items())
        if reference.hashes.get(name) != digest
        and not name.startswith(f"{build.dist_info}/")
        and not files.matches(name, excused)
    ]


def servable(build: Build, names: Iterable[str], hooked: Collection[str]) -> list[str]:
    """Those that the loader can put in the baseline's place. A backend has an API for the rest."""
    return [
        name
        for name in names
        if is_importable(name)
        and name not in hooked
        and name not in build.programs
        and (build.variant.backend or name in build.binaries or build.module_name(name))
    ]


def problems(
    build: Build, reference: Build, rules: Rules, hooked: Collection[str]
) -> Iterator[str]:
    """Each way in which the merged wheel would not behave as `build`, with the remedy."""
    names = changed(build, reference, rules)
    served = servable(build, names, hooked)
    unserved = sorted({*names} - {*served} - (build.programs.keys() & reference.programs))
    if not build.variant.backend:
        gone = reference.hashes.keys() - build.hashes.keys()
        excused = [*FOR_BUILDS, *VENDORED, f"{build.dist_info}/*", *rules.use_baseline]
        unserved += sorted(name for name in gone if not files.matches(name, excused))
    if unserved and not build.variant.backend:
        yield (
            f"these files differ between the {reference.variant.name} and {build.variant.name} "
            f"builds, and a wheel can hold only one copy of each: {_listed(unserved)}. Make them "
            "the same at every level, or read the values from the compiled code. If the "
            f"baseline's copies are right for every level, set `use-baseline = {_toml(unserved)}`"
        )
    elif entries := [name for name in unserved if name in hooked]:
        yield (
            f"{_listed(entries)} differs in the {build.variant.name} build, but it runs before a "
            "backend is chosen; move what differs into a module of its own"
        )
    for opener, libraries in _opened_by_c(build, names, served, rules).items():
        yield (
            f"{opener} can open libraries by itself, and would get the baseline's "
            f"{_listed(libraries)} beside the code of {build.variant.name}. Link to it, or open it "
            f"with ctypes or cffi. If no C code opens it, set `linked-only = {_toml(libraries)}`. "
            f"To run the baseline's copy at every level, set `use-baseline = {_toml(libraries)}`"
        )


def _opened_by_c(
    build: Build, changed: Collection[str], served: Collection[str], rules: Rules
) -> dict[str, list[str]]:
    """The changed libraries that each binary may load by `dlopen`, which no loader can redirect."""
    libraries = {
        name
        for name in served
        if name in build.binaries and not files.matches(name, [*rules.linked_only, *VENDORED])
    }
    found = {}
    for opener, loaded in _loaded_with(build, changed, served).items():
        habits = build.habits.get(opener)
        if not (habits and habits.opens_libraries) or files.matches(opener, VENDORED):
            continue
        reached: set[str] = set()
        for target in build.binaries:
            # A library that nothing links to is a plug-in, whose name may be put together.
            is_unlinked = build.symlinks.get(target, target) not in build.link_names
            is_possible = (is_unlinked or not habits.named) and not build.module_name(target)
            is_itself = build.symlinks.get(target, target) == build.symlinks.get(opener, opener)
            if not is_itself and (is_possible or posixpath.basename(target) in habits.named):
                # What the target links to comes with it, unless the chosen copy is loaded already.
                reached |= {target, *reachable([build], [target], upwards=False) - loaded}
        if reached & libraries:
            found[opener] = sorted(reached & libraries)
    return found


def _loaded_with(
    build: Build, changed: Collection[str], served: Collection[str]
) -> dict[str, set[str]]:
    """Each binary that runs with a variant's code, and the libraries that are loaded with it."""
    loaded = {name: reachable([build], [name], upwards=False) for name in build.binaries}
    if build.variant.backend:  # its own binaries lie beside its libraries, and it has no programs
        return {name: each for name, each in loaded.items() if name not in served}
    for name, program in build.programs.items():
        direct = [each for each in build.binaries if posixpath.basename(each) in program.needed]
        own = reachable([build], direct, upwards=False)
        if name in changed or not own.isdisjoint(served):
            loaded[name] = own
    return loaded


def same_code(build: Build, other: Build, rules: Rules, hooked: Collection[str]) -> bool:
    return not servable(build, changed(build, other, rules), hooked)


def why_same(build: Build, other: Build, rules: Rules) -> str:
    """Why a variant has nothing of its own to ship."""
    name = other.variant.name
    if programs := build.programs.keys() & changed(build, other, rules):
        return (
            f"only programs differ from {name}'s, such as {min(programs)}, and a launcher serves "
            "only those that are executable, on Linux, at levels without AMX"
        )
    if excused := changed(build, other, Rules()):
        return f"only files in `use-baseline` differ from {name}'s, such as {excused[0]}"
    return SAME_CODE.format(name)


def reachable(builds: Iterable[Build], names: Iterable[str], *, upwards: bool) -> set[str]:
    """`names`, and every binary that links to one of them, or that they link to."""
    edges: dict[str, set[str]] = {}
    for build in builds:
        for name in build.links:
            for library in build.needs(name):
                start, end = (library, name) if upwards else (name, library)
                edges.setdefault(start, set()).add(end)
    found = set(names)
    pending = list(found)
    while pending:
        new = edges.get(pending.pop(), set()) - found
        found |= new
        pending += new
    return found


def mixes(
    builds: Sequence[Build], backend: Collection[str], per_level: Collection[str], rules: Rules
) -> bool:
    """Whether a backend's files may be used beside those of a higher level.

    Code that was compiled for two levels can disagree on the layout of a structure. That cannot
    matter if neither links to the other and the backend has nothing that depends on the level.
    """
    known_safe = [rules.cpu_library] if rules.cpu_library else []
    remaining = {
        name for name in per_level if name not in backend and not files.matches(name, known_safe)
    }
    related = reachable(builds, backend, upwards=True) | reachable(builds, backend, upwards=False)
    return not remaining or (remaining.isdisjoint(related) and set(per_level).isdisjoint(backend))


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - 10:,} more" if names[10:] else ""
    return ", ".join(names[:10]) + more


def _toml(names: Sequence[str]) -> str:
    return "[{}]".format(", ".join(f'"{name}"' for name in names[:10]))
