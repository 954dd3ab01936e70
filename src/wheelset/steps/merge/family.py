"""Writing the builds for one Python ABI as a core wheel and its backend wheels."""

import logging
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from msgspec.structs import replace
from packaging.tags import Tag

from wheelset.formats import manifest, metadata, wheels
from wheelset.formats.results.build import Built, ShippedVariant, WheelFamily
from wheelset.formats.wheels import Content
from wheelset.planning.catalogue import Catalogue
from wheelset.planning.catalogue.dependencies import Dependency
from wheelset.planning.catalogue.presets import Preset
from wheelset.planning.plan import BackendPlan, Offer
from wheelset.steps.merge import (
    checks,
    comparison,
    differences,
    hooks,
    layout,
    loader_files,
    programs,
    requirements,
    runtimes,
)
from wheelset.steps.merge.builds import Build, is_importable
from wheelset.steps.merge.differences import Rules
from wheelset.steps.merge.layout import Copy
from wheelset.steps.merge.relocate import link_by_install_name, relocate
from wheelset.system import files
from wheelset.system.errors import BuildError

log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """All that a merge needs besides the builds. It needs no project."""

    catalogue: Catalogue
    preset: Preset = field(default_factory=Preset)
    package: str | None = None
    use_baseline: Sequence[str] = ()
    linked_only: Sequence[str] = ()
    check: Path | None = None
    check_files: Sequence[Path] = ()
    """The files that may ship with the check."""
    tolerance: Mapping[str, float] = field(default_factory=dict)
    backends: Mapping[str, BackendPlan] = field(default_factory=dict)
    """Those planned for this platform, most preferred first."""
    offers: Mapping[str, Offer] = field(default_factory=dict)
    dependency: Dependency | None = None
    gpu_only: bool = False


def merge(
    settings: Settings,
    builds: Sequence[Build],
    built: Mapping[str, Built],
    scratch: Path,
    out: Path,
) -> WheelFamily:
    """Write the wheels into `out`. The first build is the baseline."""
    if settings.preset.links_as_stubs:
        builds = [build.without_outside_copies() for build in builds]
    return _Family(settings, list(map(link_by_install_name, builds)), scratch).write(out, built)


class _Family:
    def __init__(self, settings: Settings, builds: Sequence[Build], scratch: Path) -> None:
        self._settings, self._scratch, self._baseline = settings, scratch, builds[0]
        self._builds = {build.variant.name: build for build in builds}
        self._core = metadata.distribution(self._baseline.metadata)
        self._entries = hooks.entries(self._baseline)
        self._main = hooks.main_entry(
            self._entries, settings.package, self._core.identifier, self._baseline
        )
        self._package = self._main.module if self._main else ""
        self._rules = Rules(
            use_baseline=settings.use_baseline,
            linked_only=settings.linked_only,
            cpu_library=settings.preset.cpu_library,
            links_as_stubs=settings.preset.links_as_stubs,
        )
        self._layout = layout.decide(
            builds, self._entries, self._main, self._core, settings.catalogue, self._rules
        )
        self._backends = {n: b for n, b in settings.backends.items() if n in self._layout.members}

    def write(self, out: Path, built: Mapping[str, Built]) -> WheelFamily:
        stored = {
            wheel: self._materialise(members) for wheel, members in self._layout.members.items()
        }
        added: dict[str, Content] = {
            **loader_files.starters(
                self._layout, self._baseline, self._entries, self._main, self._core.directory
            )
        }
        check = self._check()
        added |= {
            f"{self._core.directory}/project/{name}": content for name, content in check.items()
        }
        core: dict[str, Content] = {**self._baseline.paths, **stored[None], **added}
        core |= self._layout.programs.write(self._scratch / "programs")
        for name in self._layout.common.files:
            del core[name]
        self._compare(
            {name: c for each in (*stored.values(), core) for name, c in each.items()}, added
        )

        if self._settings.gpu_only:
            on_gpu = [build for build in self._builds.values() if build.variant.backend]
            core |= loader_files.empty_binaries(on_gpu)

        described = self._manifest(built, bool(check))
        core |= loader_files.loader(described, self._baseline)
        core |= programs.launchers(described, self._scratch / "launchers")
        info = self._baseline.dist_info
        declared = requirements.divide(
            list(self._builds.values()), self._settings.dependency, self._settings.gpu_only
        )
        original = self._baseline.metadata
        if declared[None] != self._baseline.requirements:
            original = metadata.requiring(original, declared[None])
        core |= metadata.core_info(original, self._settings.offers, info)
        # The core cannot be installed where a backend that it depends on cannot.
        always = [name for name, backend in self._backends.items() if backend.install == "always"]
        together = [build for name in (None, *always) for build in self._shipped(name)]
        core_wheel = _pack(out, self._core, info, core, _tags(together))

        backend_wheels = {}
        for backend in described.backends:
            name, own, builds = (
                backend.name,
                self._core.companion(backend.name),
                self._shipped(backend.name),
            )
            needed = runtimes.dependencies(
                backend.runtimes, self._backends[name], self._settings.catalogue
            )
            members = {
                **stored[name],
                **metadata.backend_info(
                    self._baseline.metadata,
                    name,
                    backend.group,
                    dict.fromkeys([*needed, *declared[name]]),
                    builds[0].dist_info,
                    builds[0].paths,
                ),
                backend.stamp: b"",
            }
            tags = _tags([*together, *builds])
            if all(built[build.variant.name].backend_files for build in builds):
                tags = frozenset(Tag("py3", "none", tag.platform) for tag in _tags(builds))
            backend_wheels[name] = _pack(out, own, own.dist_info, members, tags)
        everything = {**core, **{n: c for each in stored.values() for n, c in each.items()}}
        variants = [
            self._shipped_variant(name, built[name], everything) for name in self._layout.layers
        ]
        left_out = {n: _with_cause(why, built[n]) for n, why in self._layout.left_out.items()}
        return WheelFamily(self._core.name, core_wheel, backend_wheels, variants, left_out)

    def _shipped(self, backend: str | None) -> list[Build]:
        builds = (self._builds[name] for name in self._layout.layers)
        return [build for build in builds if build.variant.backend == backend]

    def _digest(self, backend: str) -> str:
        """A hash of a backend wheel's files. A core accepts no wheel that has others."""
        members = self._layout.members[backend].items()
        copies = {
            n: each.build.hashes[each.original] for n, each in members if isinstance(each, Copy)
        }
        return files.digest(sorted(copies.items()))[:16]

    def _materialise(self, members: Mapping[str, Copy | bytes]) -> dict[str, Content]:
        result: dict[str, Content] = {}
        for stored, member in members.items():
            if isinstance(member, bytes):
                result[stored] = member
            elif binary := member.build.binaries.get(member.original):
                target = result[stored] = self._scratch / "stored" / stored
                source = member.build.paths[member.original]
                relocate(
                    source,
                    target,
                    binary,
                    original=member.original,
                    stored=stored,
                    link_name=member.link_name,
                )
            else:
                result[stored] = member.build.paths[member.original]
        return result

    def _check(self) -> Mapping[str, Content]:
        """Users need the project's check only to test a GPU. A preset's has no other home."""
        if own := self._settings.check:
            installed = {name.partition("/")[0].partition(".")[0] for name in self._baseline.paths}
            allowed = self._settings.check_files
            found = checks.with_siblings(own, allowed, installed) if self._backends else {}
            return {name: path.read_bytes() for name, path in found.items()}
        text = checks.of_preset(
            self._settings.preset, self._baseline, self._package, self._core.directory
        )
        if text is None and self._settings.preset.check:
            log.warning("the wheel does not export what the preset's check calls; write a `check`")
        return {checks.NAME: text} if text else {}

    def _compare(self, members: Mapping[str, Content], rewritten: Mapping[str, Content]) -> None:
        merged = comparison.Installed(members, self._scratch / "site", self._layout.common)
        layers, found, includes = self._layout.layers, [], self._settings.catalogue.includes
        for name in layers:
            build = self._builds[name]
            # The CPU variant of a backend's level may have been dropped as equal to a lower one.
            cpu = next(
                each.variant.name
                for each in reversed(self._shipped(None))
                if each is build
                or (
                    build.variant.backend
                    and includes(build.variant.level, each.variant.level)
                    and build.variant.version == each.variant.version
                )
            )
            chosen = {cpu: layers[cpu], name: layers[name]}
            found += [
                f"{name}: {d}" for d in merged.differences(build, chosen, self._rules, rewritten)
            ]
        if found:
            raise BuildError(
                "\n  ".join(
                    ["the merged wheel would not behave as the ordinary ones:", *found[:20]]
                )
                + "\nList the libraries concerned in `use-baseline`, and report this to wheelset."
            )

    def _manifest(self, built: Mapping[str, Built], has_check: bool) -> manifest.Manifest:
        catalogue, layers = self._settings.catalogue, self._layout.layers
        arch = catalogue.levels[self._baseline.variant.level].arch
        hashes = (sorted(self._builds[name].hashes.items()) for name in layers)
        identity = files.digest(
            [[pair for pair in each if is_importable(pair[0])] for each in hashes]
        )[:16]

        def variants(
            backend: str | None, linked: Mapping[str, manifest.Runtime]
        ) -> list[manifest.Variant]:
            return [
                manifest.Variant(
                    b.variant.name,
                    b.variant.level,
                    runtimes.noted(layers[b.variant.name], b, linked),
                    b.variant.version,
                    built[b.variant.name].marks,
                )
                for b in reversed(self._shipped(backend))
            ]

        backends = []
        for name, plan in self._backends.items():
            own = self._core.companion(name)
            linked = runtimes.linked(self._shipped(name), plan, catalogue)
            # A driver cannot compile PTX from a toolkit that is newer than itself.
            nvcc = built[self._shipped(name)[0].variant.name].toolchain.get("nvcc", "")
            release = re.search(r"release (\d+\.\d+)", nvcc)
            toolkit = plan.requires.toolkit or (release[1] if release else None)
            backends.append(
                manifest.Backend(
                    name=name,
                    distribution=own.name,
                    directory=own.directory,
                    stamp=f"{own.directory}/release-{self._core.version}-{self._digest(name)}",
                    install=plan.install,
                    requires=replace(plan.requires, toolkit=toolkit),
                    variants=variants(name, linked),
                    group=plan.group,
                    mixes=self._layout.mixes[name],
                    runtimes=linked,
                    roots=list(catalogue.toolkits[plan.toolkit].roots)
                    if plan.toolkit and linked
                    else [],
                )
            )
        levels, aliases = manifest.levels(catalogue, self._baseline.variant.level)
        return manifest.Manifest(
            name=self._core.name,
            version=self._core.version,
            build=identity,
            package=self._package,
            directory=self._core.directory,
            arch=arch,
            features=catalogue.features[arch],
            levels=levels,
            aliases=aliases,
            common=self._layout.common,
            variants=variants(None, {}),
            backends=backends,
            offered=[self._core.companion(name).name for name in self._settings.offers],
            extensions=loader_files.extensions(self._layout),
            parts=loader_files.parts(self._layout, [self._builds[n] for n in layers], catalogue),
            check=f"{self._core.directory}/project/{checks.NAME}" if has_check else None,
            tolerance=dict(self._settings.tolerance),
            dependency=_described(self._settings.dependency),
            gpu_only=self._settings.gpu_only,
        )

    def _shipped_variant(
        self, name: str, built: Built, members: Mapping[str, Content]
    ) -> ShippedVariant:
        build = self._builds[name]
        if build is self._baseline:
            names = [
                self._layout.common.files.get(original, original) for original in build.binaries
            ]
        else:
            names = list(self._layout.layers[name].files.values())
        names += [p for p in self._layout.layers[name].programs.values() if p.endswith(f".{name}")]
        own = {each: path for each in names if isinstance(path := members[each], Path)}
        return ShippedVariant(
            name=name,
            level=build.variant.level,
            backend=build.variant.backend,
            options=build.variant.options,
            toolchain=built.toolchain,
            files={member: files.sha256(path) for member, path in own.items()},
            size=sum(path.stat().st_size for path in own.values()),
            overridden=built.overridden,
            kept_flags=built.kept_flags,
        )


def _described(own: Dependency | None) -> manifest.Dependency | None:
    if own is None:
        return None
    module = own.module or own.name.replace("-", "_")
    return manifest.Dependency(own.name, module, list(own.libraries), own.stable_abi, own.marks)


def _with_cause(reason: str, built: Built) -> str:
    if not reason.startswith(differences.SAME_CODE.partition("{")[0]):
        return reason
    return f"{reason}: {built.unaffected or 'the compiler found no use for the newer instructions'}"


def _tags(builds: Sequence[Build]) -> frozenset[Tag]:
    return metadata.strictest_tags(build.tags for build in builds)


def _pack(
    out: Path,
    distribution: metadata.Distribution,
    dist_info: str,
    contents: Mapping[str, Content],
    tags: frozenset[Tag],
) -> str:
    path = out / distribution.wheel_name(tags)
    earlier = files.sha256(path) if path.exists() else None
    wheels.pack(path, {**contents, f"{dist_info}/WHEEL": metadata.wheel_file(tags)})
    if earlier and earlier != files.sha256(path):
        raise BuildError(
            f"{path.name} is for every Python, but a data file that it takes from the core "
            "differs between them; make that file the same for all"
        )
    return path.name
