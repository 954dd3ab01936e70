"""Merging the builds for one Python ABI into a core wheel and its backend wheels."""

import logging
import posixpath
from collections.abc import Mapping, Sequence
from pathlib import Path

from wheelset.formats import manifest, metadata, wheels
from wheelset.formats.results.build import Built, ShippedVariant, WheelFamily
from wheelset.formats.wheels import Content
from wheelset.planning.plan import Offer, PlatformPlan
from wheelset.planning.project import Project
from wheelset.steps.merge import freezing, hooks, layers
from wheelset.steps.merge.builds import Build, is_importable
from wheelset.steps.merge.relocate import link_by_install_name
from wheelset.system import files, resources
from wheelset.system.errors import BuildError

log = logging.getLogger(__name__)


class Family:
    """Construction decides where every file goes; `write` makes the wheels."""

    def __init__(
        self, project: Project, platform: PlatformPlan, builds: Sequence[Build], scratch: Path
    ) -> None:
        self._project, self._platform = project, platform
        builds = [link_by_install_name(build) for build in builds]
        self._builds = {build.variant.name: build for build in builds}
        self._baseline = builds[0]
        self._core = metadata.distribution(self._baseline.metadata)
        self._entries = hooks.entries(self._baseline)
        self._main = hooks.main_entry(
            self._entries, project.config.package, self._core.identifier, self._baseline
        )
        self._left_out: dict[str, str] = {}
        self._layers: dict[str, manifest.Layer] = {}
        self._stores: dict[str | None, layers.Store] = {
            None: layers.Store(f"{self._core.folder}/variants", scratch, builds)
        }
        for build in builds:
            if backend := build.variant.backend:
                folder = self._core.companion(backend).folder
                self._stores.setdefault(backend, layers.Store(folder, scratch, builds))
            self._add(build)
        self._common = self._common_layer()

    def _add(self, build: Build) -> None:
        variant = build.variant
        lower = [
            each.variant.name
            for each in self._shipped(variant.backend)
            if self._project.catalogue.includes(variant.level, each.variant.level)
        ]
        # A GPU build is held against the CPU build of its own level, so that what the GPU does
        # not touch still comes from the best CPU variant.
        reference = self._builds[variant.level] if variant.backend else self._baseline
        names = layers.changed(build, reference)
        if variant.backend and not names:
            raise BuildError(
                f"the {variant.name} build equals the {variant.level} build. Turn the backend on "
                f"with a `preset`, or with `defines` in [tool.wheelset.backends.{variant.backend}]."
            )
        for other in lower:
            if layers.same_code(build, self._builds[other]):
                self._left_out[variant.name] = f"its code is the same as {other}'s"
                return
        hooked = {entry.source_file for entry in self._entries}
        usable = {
            name
            for name in names
            if name not in hooked
            and (variant.backend or name in build.binaries or build.module_name(name))
        }
        if unused := [name for name in names if name not in usable]:
            log.debug("%s: the baseline's copy serves for %s", variant.name, ", ".join(unused))
        stored = self._stores[variant.backend].add(build, usable, lower)
        self._layers[variant.name] = layers.describe(build, stored, stored)

    def _shipped(self, backend: str | None) -> list[Build]:
        builds = (self._builds[name] for name in self._layers)
        return [build for build in builds if build.variant.backend == backend]

    def _common_layer(self) -> manifest.Layer:
        """How to reach each changed file from the baseline's own modules and libraries."""
        copies = layers.copies(self._baseline)
        changed = [name for layer in self._layers.values() for name in layer.files]
        watched = layers.dependents(self._builds.values(), [*changed, *copies])
        moved = [
            entry.file
            for entry in self._entries
            if not entry.is_source
            and (entry.file in watched or entry.is_package or entry == self._main)
        ]
        stored = self._stores[None].add(self._baseline, moved, ())
        native = watched.intersection(self._baseline.binaries).union(moved)
        return layers.describe(self._baseline, copies | stored, native)

    def write(
        self, out: Path, built: Mapping[str, Built], offers: Mapping[str, Offer]
    ) -> WheelFamily:
        backends = {n: b for n, b in self._platform.backends.items() if n in self._stores}
        contents = self._core_contents()
        described = self._manifest(offers)
        contents[f"{self._core.folder}/manifest.py"] = described.source()
        info = self._baseline.dist_info
        contents[f"{info}/METADATA"] = metadata.core_metadata(self._baseline.metadata, offers)
        # The core cannot be installed where a backend that it depends on cannot.
        always = [name for name, backend in backends.items() if backend.install == "always"]
        together = [build for name in (None, *always) for build in self._shipped(name)]
        core = _pack(out, self._core, info, contents, together)

        backend_wheels = {}
        for backend in described.backends:
            name, own = backend.name, self._core.companion(backend.name)
            members = {
                **self._stores[name].contents,
                **metadata.backend_info(
                    self._core, name, backends[name], info, self._baseline.paths
                ),
                backend.stamp: b"",
            }
            builds = [*together, *self._shipped(name)]
            backend_wheels[name] = _pack(out, own, own.dist_info, members, builds)

        variants = [self._shipped_variant(name, built[name]) for name in self._layers]
        return WheelFamily(self._core.name, core, backend_wheels, variants, self._left_out)

    def _core_contents(self) -> dict[str, Content]:
        loader = self._core.folder
        contents: dict[str, Content] = {**self._baseline.paths, **self._stores[None].contents}
        for name, path in files.listing(resources.LOADER).items():
            if not name.endswith((".pyc", ".pyi")):
                contents[f"{loader}/{name}"] = path.read_bytes()
        for entry in self._entries:
            if entry.is_source:
                source = self._baseline.paths[entry.file].read_bytes()
                contents[entry.file] = hooks.hooked(entry, source, loader, entry == self._main)
            elif entry.file in self._common.files:
                del contents[entry.file]
                contents[entry.source_file] = hooks.stand_in(loader)
        home = posixpath.dirname(self._main.file) if self._main.is_package else f"{loader}/public"
        contents[f"{home}/_wheelset.py"] = hooks.public_module(loader)
        contents |= freezing.files(self._baseline, loader, has_backends=len(self._stores) > 1)
        if self._check:
            contents[self._check] = (
                self._project.root / str(self._project.config.check)
            ).read_bytes()
        return contents

    @property
    def _check(self) -> str | None:
        """Users need the check only to try a GPU."""
        wanted = self._project.config.check and len(self._stores) > 1
        return f"{self._core.folder}/project/check.py" if wanted else None

    def _manifest(self, offers: Mapping[str, Offer]) -> manifest.Manifest:
        entries, arch = self._project.catalogue, self._platform.arch
        identity = files.digest(
            [
                [(n, h) for n, h in sorted(self._builds[v].hashes.items()) if is_importable(n)]
                for v in self._layers
            ]
        )[:16]

        def variants(backend: str | None) -> list[manifest.Variant]:
            return [
                manifest.Variant(b.variant.name, b.variant.level, self._layers[b.variant.name])
                for b in reversed(self._shipped(backend))
            ]

        backends = []
        for name, plan in self._platform.backends.items():
            if name in self._stores:
                own = self._core.companion(name)
                stamp = f"{own.folder}/release-{self._core.version}-{identity}"
                backends.append(
                    manifest.Backend(
                        name,
                        own.name,
                        own.folder,
                        stamp,
                        plan.install,
                        plan.requires,
                        variants(name),
                    )
                )
        levels = entries.levels_of(arch)
        return manifest.Manifest(
            name=self._core.name,
            version=self._core.version,
            build=identity,
            package=self._main.module,
            folder=self._core.folder,
            arch=arch,
            features=entries.features[arch],
            levels={name: list(entries.level_features(name)) for name in levels},
            aliases={alias: name for name in levels for alias in entries.levels[name].aliases},
            common=self._common,
            variants=variants(None),
            backends=backends,
            offered=[self._core.companion(name).name for name in offers],
            openers=[
                "ctypes",
                *(["cffi"] if metadata.depends_on(self._baseline.metadata, "cffi") else []),
            ],
            check=self._check,
            tolerance=self._project.config.tolerance,
        )

    def _shipped_variant(self, name: str, built: Built) -> ShippedVariant:
        build = self._builds[name]
        variant = build.variant
        store = self._stores[variant.backend].contents
        if build is self._baseline:
            kept = (self._common.files.get(original, original) for original in build.binaries)
            own = {member: store.get(member) or build.paths[member] for member in kept}
        else:
            own = {member: store[member] for member in self._layers[name].files.values()}
        return ShippedVariant(
            name=name,
            level=variant.level,
            backend=variant.backend,
            options=variant.options,
            toolchain=built.toolchain,
            files={member: files.sha256(path) for member, path in own.items()},
            size=sum(path.stat().st_size for path in own.values()),
        )


def _pack(
    out: Path,
    distribution: metadata.Distribution,
    dist_info: str,
    contents: Mapping[str, Content],
    builds: Sequence[Build],
) -> str:
    tags = metadata.strictest_tags(build.tags for build in builds)
    name = distribution.wheel_name(tags)
    wheels.pack(out / name, {**contents, f"{dist_info}/WHEEL": metadata.wheel_file(tags)})
    return name
