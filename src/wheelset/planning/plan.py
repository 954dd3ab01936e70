"""The plan: config and catalogue as an immutable graph of steps.

Planning is pure. It starts no process, and knows the host only by the name that it is given.
"""

from collections.abc import Iterator, Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from wheelset.planning import markers, validation
from wheelset.planning.catalogue import Catalogue
from wheelset.planning.catalogue.cpu import Arch, Compiler
from wheelset.planning.catalogue.gpu import Install, Requirements
from wheelset.planning.catalogue.platforms import System
from wheelset.planning.catalogue.presets import Defines
from wheelset.planning.config import BackendOptions, Builder, BuildOptions
from wheelset.planning.project import Project
from wheelset.system.errors import UsageError

Kind = Literal["sdist", "build", "merge", "audit", "verify", "companions", "gate"]


class Offer(msgspec.Struct, frozen=True):
    """How the core's metadata offers a backend."""

    install: Install
    marker: str
    """True on the platforms that are planned to have its wheel."""


class Variant(msgspec.Struct, frozen=True):
    """One build of the project: a CPU level, with or without a GPU backend."""

    name: str
    level: str
    backend: str | None
    options: BuildOptions


class BackendPlan(msgspec.Struct, frozen=True):
    """A backend's catalogue entry with the project's options laid over it."""

    install: Install
    optional: bool
    tools: tuple[str, ...]
    system_libraries: tuple[str, ...]
    dependencies: tuple[str, ...]
    requires: Requirements
    tiers: dict[str, str]


class PlatformPlan(msgspec.Struct, frozen=True):
    name: str
    os: System
    arch: Arch
    musl: bool
    builder: Builder
    cross: bool
    """Whether the host builder makes it on another kind of machine."""
    compiler: Compiler
    variants: dict[str, Variant]
    """The baseline, the other CPU levels in rising order, then the GPU builds."""
    backends: dict[str, BackendPlan]
    """Most preferred first."""
    left_out: dict[str, str]
    """What the config asks for and this platform cannot have, with the reason."""
    targets: tuple[str, ...]


class Step(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    kind: Kind
    needs: tuple[str, ...] = ()
    platform: str = ""
    variant: str = ""


class Plan(msgspec.Struct, frozen=True):
    project: str
    platforms: dict[str, PlatformPlan]
    steps: dict[str, Step]
    """Each step comes after all that it needs."""

    @property
    def backends(self) -> dict[str, BackendPlan]:
        """The backends of all platforms."""
        return {n: b for each in self.platforms.values() for n, b in each.backends.items()}

    @property
    def offers(self) -> dict[str, Offer]:
        return _offers(list(self.platforms.values()))


def make(
    project: Project, host: str, platforms: Sequence[str] = (), builder: Builder | None = None
) -> Plan:
    """Plan a release made on a `host` machine. `platforms` and `builder` override the config."""
    names = [
        validation.resolve("platform", name, project.catalogue.platforms)
        for name in platforms or project.config.platforms or [host]
    ]
    builder = builder or project.config.builder
    plans = {name: _platform(project, name, builder, name != host) for name in names}
    steps = [Step("sdist", "sdist"), *(s for plan in plans.values() for s in _steps(plan))]
    if any(plan.backends for plan in plans.values()):
        merges = tuple(step.name for step in steps if step.kind == "merge")
        steps.append(Step("companions", "companions", merges))
    steps.append(Step("gate", "gate", tuple(s.name for s in steps if s.kind != "build")))
    return Plan(project.name, plans, {step.name: step for step in steps})


def _offers(platforms: Sequence[PlatformPlan]) -> dict[str, Offer]:
    everywhere = {(each.os, each.arch) for each in platforms}
    installs = {n: b.install for each in platforms for n, b in each.backends.items()}
    offers = {}
    for name, install in sorted(installs.items()):
        having = {(each.os, each.arch) for each in platforms if name in each.backends}
        offers[name] = Offer(install, markers.select(having, everywhere))
    return offers


def _steps(platform: PlatformPlan) -> Iterator[Step]:
    name = platform.name
    builds = [Step(f"build-{name}-{v}", "build", (), name, v) for v in platform.variants]
    yield from builds
    yield Step(f"merge-{name}", "merge", tuple(step.name for step in builds), name)
    yield Step(f"audit-{name}", "audit", (f"merge-{name}",), name)
    yield Step(f"verify-{name}", "verify", (f"merge-{name}",), name)


def _platform(project: Project, name: str, builder: Builder, foreign: bool) -> PlatformPlan:
    config, entries = project.config, project.catalogue
    platform = entries.platforms[name]
    cross = foreign and builder == "host"
    compiler: Compiler = "msvc" if platform.os == "windows" and not cross else "gnu"

    wanted = _levels(entries, platform.arch, config.cpu)
    levels = [level for level in wanted if compiler in entries.levels[level].flags]
    left_out = {
        level: f"{compiler} has no flags for this level" for level in wanted if level not in levels
    }
    variants = [_variant(project, compiler, level, level, None) for level in levels]
    backends = {}
    for backend in (backend for backend in entries.backends if backend in config.gpu):
        if platform.os not in entries.backends[backend].systems:
            left_out[backend] = f"there is no {backend} on {platform.os}"
            continue
        if backend in platform.lacks:
            left_out[backend] = f"there is no {backend} toolkit for {name}"
            continue
        if cross:
            left_out[backend] = f"a cross build has no {backend} toolchain; build on {name} itself"
            continue
        backends[backend] = _backend(project, backend)
        own = config.backends.get(backend, BackendOptions()).cpu
        if strays := [n for n in own if n in entries.levels_of(platform.arch) and n not in wanted]:
            raise UsageError(f"tool.wheelset.backends.{backend}.cpu: add {strays[0]!r} to `cpu`")
        for level in [level for level in levels if level in own] or levels[:1]:
            label = backend if level == levels[0] else f"{backend}-{level}"
            variants.append(_variant(project, compiler, label, level, backend))

    def fits(target: str) -> bool:
        return entries.suits(target, platform.arch, platform.os == "linux", backends)

    return PlatformPlan(
        name=name,
        os=platform.os,
        arch=platform.arch,
        musl=platform.musl,
        builder=builder,
        cross=cross,
        compiler=compiler,
        variants={variant.name: variant for variant in variants},
        backends=backends,
        left_out=left_out,
        targets=tuple(filter(fits, config.targets or entries.targets)),
    )


def _levels(entries: Catalogue, arch: Arch, configured: Sequence[str]) -> list[str]:
    known = entries.levels_of(arch)
    wanted = [n for n in known if n in configured] or [
        n for n in known if entries.levels[n].default
    ]
    return list(dict.fromkeys([known[0], *wanted]))


def _backend(project: Project, name: str) -> BackendPlan:
    entry = project.catalogue.backends[name]
    options = project.config.backends.get(name, BackendOptions())
    given = {key: v for key, v in msgspec.structs.asdict(options.requires).items() if v}
    return BackendPlan(
        install=options.install or entry.install,
        optional=options.optional,
        tools=entry.tools,
        system_libraries=(*entry.system_libraries, *options.system_libraries),
        dependencies=options.dependencies,
        requires=replace(entry.requires, **given),
        tiers=options.tiers,
    )


def _variant(
    project: Project, compiler: Compiler, name: str, level: str, backend: str | None
) -> Variant:
    config, entries = project.config, project.catalogue
    layers = [
        _preset_options(project, compiler, level, backend),
        config,
        config.variants.get(level, BuildOptions()),
    ]
    if backend:
        architectures = ";".join(
            map(_cmake_name, _backend(project, backend).requires.architectures)
        )
        environment = {
            key: value.replace("{cmake_architectures}", architectures)
            for key, value in entries.backends[backend].environment.items()
        }
        layers.insert(1, BuildOptions(environment=environment))
        layers.append(config.backends.get(backend, BackendOptions()))
    options = BuildOptions(
        flags=tuple(flag for layer in layers for flag in layer.flags),
        defines={k: v for layer in layers for k, v in layer.defines.items()},
        environment={k: v for layer in layers for k, v in layer.environment.items()},
        config_settings={k: v for layer in layers for k, v in layer.config_settings.items()},
    )
    return Variant(name, level, backend, options)


def _preset_options(
    project: Project, compiler: Compiler, level: str, backend: str | None
) -> BuildOptions:
    entries = project.catalogue
    preset, entry = entries.presets[project.config.preset], entries.levels[level]
    present = {*entries.level_features(level), backend}
    defines: Defines = preset.defines | {k: v in present for k, v in preset.switches.items()}
    for flag in entry.flags[compiler]:
        if flag.startswith("-march=") and entry.arch in preset.march:
            defines[preset.march[entry.arch]] = flag.removeprefix("-march=")
    # The baseline's flags are spelt out too: some compilers default to a higher level.
    flagged = level if preset.level_flags else entries.baseline(entry.arch)
    return BuildOptions(flags=entries.levels[flagged].flags[compiler], defines=defines)


def _cmake_name(architecture: str) -> str:
    """`sm_80` as `80-real` and `compute_80` as `80-virtual`; gfx names stay as they are."""
    kind, _, number = architecture.partition("_")
    return {"sm": f"{number}-real", "compute": f"{number}-virtual"}.get(kind, architecture)
