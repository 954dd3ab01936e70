"""Where each variant's files go, and what the loader must know to use them. Pure."""

import hashlib
import posixpath
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from wheelset.formats import stubs
from wheelset.formats.manifest import Layer
from wheelset.formats.names import Distribution
from wheelset.planning.catalogue import Catalogue
from wheelset.steps.merge import differences, link_order
from wheelset.steps.merge.builds import Build, is_importable
from wheelset.steps.merge.differences import Rules
from wheelset.steps.merge.hooks import Entry
from wheelset.steps.merge.programs import Programs
from wheelset.system.errors import BuildError


@dataclass(frozen=True)
class Copy:
    """A build's file, to be stored under another path."""

    build: Build
    original: str
    link_name: str | None = None


@dataclass
class Layout:
    programs: Programs
    common: Layer = field(default_factory=Layer)
    layers: dict[str, Layer] = field(default_factory=dict)
    """For each variant that ships, in the order of the builds."""
    left_out: dict[str, str] = field(default_factory=dict)
    members: dict[str | None, dict[str, Copy | bytes]] = field(default_factory=dict)
    """What is added to the core, and what each backend's wheel holds."""
    stand_ins: list[Entry] = field(default_factory=list)
    for_freezers: dict[str, str] = field(default_factory=dict)
    """For each module that has a stand-in, the file through which freezers find the baseline."""
    mixes: dict[str, bool] = field(default_factory=dict)


def decide(
    builds: Sequence[Build],
    entries: Sequence[Entry],
    main: Entry | None,
    core: Distribution,
    catalogue: Catalogue,
    rules: Rules,
) -> Layout:
    """The first build is the baseline; each other comes after the levels that it includes."""
    planner = _Planner(builds, core, catalogue, rules, {e.file for e in entries if e.is_source})
    for build in builds:
        planner.add(build)
    planner.finish(entries, main)
    return planner.layout


def _is_host(build: Build, name: str) -> bool:
    """Whether a binary may open other files of the wheel by a path that starts at its own."""
    habits, own = build.habits[name], {posixpath.basename(each) for each in build.binaries}
    return habits.opens_libraries and (habits.locates_itself or bool(habits.named & own))


def _must_stay(build: Build, name: str) -> bool:
    """Whether a variant's copy of a binary has to lie in the directory of the original.

    Other copies leave the package, where no search for plug-ins can find them. Their search paths
    are rewritten, and one that asks for its own path takes the package's data along. That does not
    serve a binary whose neighbours are Python files or libraries, which must exist only once.
    """
    binary, directory = build.binaries[name], posixpath.dirname(name)
    if _is_host(build, name) or (binary.format == "elf" and "/" in "".join(binary.needed)):
        return True
    return build.habits[name].locates_itself and (
        not directory or any(path.startswith(f"{directory}/__init__.") for path in build.paths)
    )


class _Planner:
    def __init__(
        self,
        builds: Sequence[Build],
        core: Distribution,
        catalogue: Catalogue,
        rules: Rules,
        hooked: Collection[str],
    ) -> None:
        self._builds = {build.variant.name: build for build in builds}
        self._baseline, self._core, self._catalogue = builds[0], core, catalogue
        self._rules, self._hooked = rules, hooked
        self._link_names = {k: v for build in builds for k, v in build.link_names.items()}
        self._stored: dict[tuple[str | None, str, str], list[tuple[str, str]]] = {}
        self.layout = Layout(Programs(builds[0], catalogue, rules), members={None: {}})

    def add(self, build: Build) -> None:
        variant, rules = build.variant, self._rules
        # A GPU build is compared with the CPU build of its own level, so that what the GPU does
        # not touch still comes from the best CPU variant.
        reference = self._builds[variant.cpu_name] if variant.backend else self._baseline
        changed = differences.changed(build, reference, rules)
        names = differences.servable(build, changed, self._hooked)
        if found := list(differences.problems(build, reference, rules, self._hooked)):
            raise BuildError("\n".join(found))
        if variant.backend and not names:
            raise BuildError(
                f"the {variant.name} build equals the {variant.level} build. Turn the backend on "
                f"with a `preset`, or with `defines` in [tool.wheelset.backends.{variant.backend}]."
            )
        lower = [
            each
            for each in self._shipped(variant.backend)
            if self._catalogue.includes(variant.level, each.variant.level)
            and each.variant.version == variant.version
        ]
        if build.programs and variant.version != self._baseline.variant.version:
            raise BuildError(
                f"{min(build.programs)} is a program, which no loader can choose by the version of "
                "a dependency; list only one of `build-against.versions`"
            )
        for other in lower:
            is_same = differences.same_code(build, other, rules, self._hooked)
            if is_same and not self.layout.programs.differ(build, other):
                self.layout.left_out[variant.name] = differences.why_same(build, other, rules)
                return
        below = [each.variant.name for each in lower]
        layer = self.layout.layers[variant.name] = self._layer(build, names, below)
        self.layout.programs.add(build, layer, below)

    def _shipped(self, backend: str | None) -> list[Build]:
        builds = (self._builds[name] for name in self.layout.layers)
        return [build for build in builds if build.variant.backend == backend]

    def _layer(self, build: Build, names: list[str], lower: Collection[str]) -> Layer:
        links = {name: build.symlinks[name] for name in names if name in build.symlinks}
        own = {links.get(name, name) for name in names}
        if build.musl and not build.variant.backend:
            # musl's stubs can ask only by file name, and other packages have a `_core.so` too.
            dependents = differences.reachable([build], own, upwards=True)
            own |= {n for n in dependents if n not in self._link_names and n not in build.symlinks}
        files = {name: self._store(build, name, lower) for name in sorted(own)}
        neighbours = self._neighbours(build, files)
        # Python must get the copy of a plug-in that C code gets.
        files |= {name: stored for name, stored in neighbours.items() if name in build.binaries}
        if self._rules.links_as_stubs:
            links = build.symlinks if files else {}
        else:
            files |= {name: files[target] for name, target in links.items()}
        return Layer(
            files=files,
            modules={module: name for name in files if (module := build.module_name(name))},
            needs={
                name: build.needs(name)
                for name in files
                if name in build.binaries and name not in links
            },
            links=links,
            dlls={
                name: list(binary.needed)
                for name, binary in build.binaries.items()
                if name in files and binary.format == "pe" and build.variant.backend
            },
            data=[stored for name, stored in neighbours.items() if name not in files],
        )

    def _store(self, build: Build, name: str, lower: Collection[str]) -> str:
        backend, link_name = build.variant.backend, self._link_names.get(name)
        stored = self._place(build, name, link_name)
        earlier = self._stored.setdefault((backend, name, build.hashes[name]), [])
        # musl searches one directory for all of a variant's libraries.
        if not ((build.musl and link_name) or self._takes_data(build, name, stored)):
            for owner, path in earlier:
                if owner in lower:
                    return path
        earlier.append((build.variant.name, stored))
        self.layout.members.setdefault(backend, {})[stored] = Copy(build, name, link_name)
        return stored

    def _place(self, build: Build, name: str, link_name: str | None) -> str:
        """The stored path of a variant's file."""
        binary, directory = build.binaries.get(name), self._directory(build)
        # Windows and musl know a loaded library by its file name, and the others by its SONAME.
        if binary and link_name and build.musl:
            return posixpath.join(directory, posixpath.dirname(name), link_name)
        if not binary or (link_name and binary.format == "pe"):
            return f"{directory}/{name}"
        if build.variant.backend:
            return f"{directory}/{self._disguised(build, name) if build.musl else name}"
        if _must_stay(build, name):
            return self._disguised(build, name)
        if build.habits[name].locates_itself:
            return f"{directory}/{self._disguised(build, name)}"
        return f"{directory}/{posixpath.basename(self._disguised(build, name))}"

    def _disguised(self, build: Build, name: str) -> str:
        """A path in the directory of `name` whose file name has no part of the original's.

        No other package has that file name, which matters because musl's stubs ask by it.
        """
        digest = hashlib.sha256(f"{self._core.name}/{name}".encode()).hexdigest()[:8]
        return posixpath.join(posixpath.dirname(name), f"_wheelset.{digest}.{build.variant.name}")

    def _directory(self, build: Build) -> str:
        variant = build.variant
        if variant.backend:
            return f"{self._core.companion(variant.backend).directory}/{variant.name}"
        return f"{self._core.directory}/variants/{variant.name}"

    def _takes_data(self, build: Build, name: str, stored: str) -> bool:
        """Whether a binary has left its directory, and can ask where it is."""
        has_moved = stored.startswith(f"{self._directory(build)}/")
        return has_moved and name in build.habits and build.habits[name].locates_itself

    def _neighbours(self, build: Build, files: dict[str, str]) -> dict[str, str]:
        """Store again what the moved binaries may look for: data, and plug-ins if they open any."""
        moved = [name for name, stored in files.items() if self._takes_data(build, name, stored)]
        tops = {name.partition("/")[0] for name in moved}
        has_host = any(build.habits[name].opens_libraries for name in moved)
        copies = {}
        for name in build.paths:
            if name.partition("/")[0] not in tops or name in files or name in build.symlinks:
                continue
            if name in build.binaries:
                is_wanted = has_host and name not in self._link_names and not build.links[name]
            else:
                is_wanted = not name.endswith((".py", ".pyi", ".pyc", ".a"))
            if is_wanted and not build.module_name(name):
                copies[name] = f"{self._directory(build)}/{name}"
                self.layout.members[build.variant.backend][copies[name]] = Copy(build, name)
        return copies

    def finish(self, entries: Sequence[Entry], main: Entry | None) -> None:
        shipped = [self._builds[name] for name in self.layout.layers]
        changed = {name for layer in self.layout.layers.values() for name in layer.files}
        watched = differences.reachable(shipped, changed, upwards=True)
        self._lay_out_baseline(entries, main, changed, watched)
        if self._rules.links_as_stubs:
            self._replace_links()
        backends = [build for build in shipped if build.variant.backend]
        self._add_stubs(backends, watched)
        self._find_mixes(shipped, backends)

    def _lay_out_baseline(
        self, entries: Sequence[Entry], main: Entry | None, changed: set[str], watched: set[str]
    ) -> None:
        """`watched` has the `changed` files, and the binaries that link to them."""
        layout, baseline = self.layout, self._baseline
        # Below a higher baseline, every way in must reach the loader, which refuses the CPU.
        is_raised = bool(self._catalogue.level_features(baseline.variant.level))
        layout.stand_ins = [
            entry
            for entry in entries
            if not entry.is_source
            and (entry.file in watched or entry.is_package or entry == main or is_raised)
        ]
        # An extension outranks the `__init__.py` beside it, so that one has to move.
        moved = {
            e.file: self._disguised(baseline, e.file) for e in layout.stand_ins if e.is_package
        }
        layout.members[None] |= {stored: Copy(baseline, name) for name, stored in moved.items()}
        for number, entry in enumerate(layout.stand_ins):
            self._lead_freezers(entry, moved.get(entry.file, entry.file), number)
        known = watched.union(entry.file for entry in layout.stand_ins).intersection(
            baseline.binaries
        )
        layout.common = Layer(
            files=moved,
            modules={m: name for name in sorted(known) if (m := baseline.module_name(name))},
            needs={name: baseline.needs(name) for name in sorted(known)},
            names={
                n: self._link_names[n]
                for n in sorted(changed)
                if n in self._link_names and "/" not in self._link_names[n]
            },
            musl=baseline.musl,
        )

    def _add_stubs(self, backends: Sequence[Build], watched: Collection[str]) -> None:
        layout = self.layout
        for cpu in self._shipped(None):
            name = cpu.variant.name
            tops = [top for top in (cpu, *backends) if top.variant.version == cpu.variant.version]
            found = {top.variant.name: self._stubs(cpu, top, watched) for top in tops}
            layout.layers[name] = replace(
                layout.layers[name],
                stubs={top: each for top, each in found.items() if each},
                programs=layout.programs.of(name),
            )

    def _find_mixes(self, shipped: Sequence[Build], backends: Sequence[Build]) -> None:
        """Note whether each backend can run with the CPU files of any level."""
        layout, version = self.layout, self._baseline.variant.version
        newest = [build for build in self._shipped(None) if build.variant.version == version]
        per_level = {n for b in newest for n in layout.layers[b.variant.name].needs}
        for build in backends:
            own, backend = layout.layers[build.variant.name].needs, build.variant.backend or ""
            mixes = differences.mixes(shipped, own, per_level, self._rules)
            layout.mixes[backend] = layout.mixes.get(backend, True) and mixes

    def _lead_freezers(self, entry: Entry, stored: str, number: int) -> None:
        """Give the baseline a module name that its stand-in does not hide.

        Freezers bundle only the modules that they see imported, and the libraries that those need.
        """
        binary, directory = self._baseline.binaries[entry.file], f"{self._core.directory}/frozen"
        suffix = posixpath.basename(entry.file).partition(".")[2]
        path = self.layout.for_freezers[entry.file] = f"{directory}/_{number}.{suffix}"
        home, name = posixpath.split(stored)
        self.layout.members[None][path] = (
            stubs.make(binary.arch, [name], [link_order.from_origin(directory, home)], False)
            if binary.format == "elf"
            else Copy(self._baseline, entry.file)
        )

    def _stubs(self, cpu: Build, top: Build, watched: Collection[str]) -> dict[str, str]:
        """A stub for each binary that links to a replaced library, when `top` lies over `cpu`."""
        view = link_order.View.of(self._baseline, self.layout.common.files)
        for build in dict.fromkeys([cpu.variant.name, top.variant.name]):
            view = view.under(self._builds[build], self.layout.layers[build])
        # Stubs name extension modules, so they are in the core: a backend may serve every Python.
        directory = f"{self._core.directory}/stubs"
        result = {}
        for name in sorted(watched):
            if content := link_order.stub(view, name, directory):
                result[name] = f"{directory}/{hashlib.sha256(content).hexdigest()[:16]}"
                self.layout.members[None][result[name]] = content
        return result

    def _replace_links(self) -> None:
        """Leave at each link's path a stub that needs the library, so that the path still loads."""
        build = self._baseline
        for name, target in build.symlinks.items():
            binary = build.binaries[target]
            if (
                binary.format == "elf"
                and is_importable(name)
                and posixpath.basename(target) == binary.soname
            ):
                way = link_order.from_origin(posixpath.dirname(name), posixpath.dirname(target))
                # A stub that has the SONAME for its own name must ask by path.
                is_namesake = posixpath.basename(name) == binary.soname
                if not (is_namesake and build.musl):
                    needed = f"{way}/{binary.soname}" if is_namesake else binary.soname
                    self.layout.members[None][name] = stubs.make(
                        binary.arch, [needed], [way], False
                    )
