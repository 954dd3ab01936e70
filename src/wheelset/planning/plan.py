"""The plan: config and catalogue as an immutable graph of steps.

Planning is pure. It starts no process, and knows the host only by the name that it is given.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Literal

import msgspec
from msgspec.structs import replace

from wheelset.planning import gpu_wheels, markers, validation, variants
from wheelset.planning import levels as cpu_levels
from wheelset.planning.catalogue.cpu import Arch, Compiler
from wheelset.planning.catalogue.gpu import Install
from wheelset.planning.catalogue.platforms import System
from wheelset.planning.config import BackendOptions, Builder
from wheelset.planning.gpu_wheels import BackendPlan as BackendPlan
from wheelset.planning.project import Project
from wheelset.planning.variants import Variant as Variant
from wheelset.shipped.loader.gpu.rules import api_of
from wheelset.system.errors import UsageError

Kind = Literal["sdist", "rebuild", "build", "merge", "audit", "verify", "companions", "gate"]


class Offer(msgspec.Struct, frozen=True):
    """How the core's metadata requires a backend's wheel."""

    install: Install
    marker: str
    """True on the platforms that are planned to have the wheel."""
    extra: str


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
    steps = [step for plan in plans.values() for step in _steps(plan)]
    if project.config.sdist:
        # The wheel from the sdist is built last, when the compiler cache can serve it.
        steps = [Step("sdist", "sdist"), *steps, Step("sdist-build", "rebuild", ("sdist",))]
    if any(plan.backends for plan in plans.values()):
        merges = tuple(step.name for step in steps if step.kind == "merge")
        steps.append(Step("companions", "companions", merges))
    steps.append(Step("gate", "gate", tuple(s.name for s in steps if s.kind != "build")))
    return Plan(project.name, plans, {step.name: step for step in steps})


def _offers(platforms: Sequence[PlatformPlan]) -> dict[str, Offer]:
    everywhere = {(each.os, each.arch) for each in platforms}
    backends = {n: b for each in platforms for n, b in each.backends.items()}
    offers = {}
    for name, backend in sorted(backends.items()):
        having = {(each.os, each.arch) for each in platforms if name in each.backends}
        offers[name] = Offer(backend.install, markers.select(having, everywhere), backend.group)
    return offers


def _steps(platform: PlatformPlan) -> Iterator[Step]:
    name = platform.name
    builds = [
        Step(
            f"build-{name}-{variant.name}",
            "build",
            (f"build-{name}-{variant.backend}",) if variant.only_if_static else (),
            name,
            variant.name,
        )
        for variant in platform.variants.values()
    ]
    yield from builds
    yield Step(f"merge-{name}", "merge", tuple(step.name for step in builds), name)
    yield Step(f"audit-{name}", "audit", (f"merge-{name}",), name)
    yield Step(f"verify-{name}", "verify", (f"merge-{name}",), name)


def _platform(project: Project, name: str, builder: Builder, foreign: bool) -> PlatformPlan:
    config, catalogue = project.config, project.catalogue
    platform = catalogue.platforms[name]
    cross = foreign and builder == "host"
    compiler: Compiler = "apple" if platform.os == "macos" else "gnu"
    if platform.os == "windows" and not cross:
        compiler = "msvc"

    wanted = cpu_levels.wanted(project, platform.arch)
    left_out = {}
    for level in wanted:
        if level in platform.implied:
            left_out[level] = f"the baseline of {name} includes this level"
        elif catalogue.levels[level].flags_for(compiler) is None:
            left_out[level] = f"{compiler} has no flags for this level"
    levels = [level for level in wanted if level not in left_out]
    make_variant = partial(variants.make, project, name, compiler)
    planned = [make_variant(level) for level in levels]

    backends: dict[str, BackendPlan] = {}
    for group in (backend for backend in catalogue.backends if backend in config.gpu):
        if platform.os not in catalogue.backends[group].systems:
            left_out[group] = f"there is no {group} on {platform.os}"
        elif not {group, api_of(group)}.isdisjoint(platform.lacks):
            left_out[group] = f"there is no {group} toolkit for {name}"
        elif cross:
            left_out[group] = f"a cross build has no {group} toolchain; build on {name} itself"
        else:
            own = config.backends.get(group, BackendOptions()).cpu
            for level in own:
                if level in catalogue.levels_of(platform.arch) and level not in wanted:
                    raise UsageError(f"tool.wheelset.backends.{group}.cpu: add {level!r} to `cpu`")
            for wheel, backend in gpu_wheels.plan(project, group).items():
                backends[wheel] = backend
                for level in [level for level in levels if level in own] or levels[:1]:
                    planned.append(make_variant(level, wheel, backend))
                # Another copy of code for every architecture would not fit the wheel.
                if not (own or backend.requires.architectures):
                    planned += [
                        replace(make_variant(level, wheel, backend), only_if_static=True)
                        for level in levels
                        if level in project.preset.static_cpu
                    ]

    return PlatformPlan(
        name=name,
        os=platform.os,
        arch=platform.arch,
        musl=platform.musl,
        builder=builder,
        cross=cross,
        compiler=compiler,
        variants={variant.name: variant for variant in planned},
        backends=backends,
        left_out=left_out,
        targets=cpu_levels.targets(project, platform, [each.group for each in backends.values()]),
    )
