"""The plan: config and catalogue as an immutable graph of steps.

Planning is pure. It starts no process, and knows the host only by the name that it is given.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Literal

import msgspec
from msgspec.structs import replace

from wheelset.planning import gpu_wheels, identifiers, markers, runners, validation, variants
from wheelset.planning import levels as cpu_levels
from wheelset.planning.catalogue.cpu import Compiler
from wheelset.planning.catalogue.gpu import Install
from wheelset.planning.catalogue.platforms import System
from wheelset.planning.config import BackendOptions, Builder
from wheelset.planning.gpu_wheels import BackendPlan as BackendPlan
from wheelset.planning.project import Project
from wheelset.planning.runners import COORDINATOR
from wheelset.planning.variants import Variant as Variant
from wheelset.shipped.loader.gpu.api_table import api_of
from wheelset.system.architectures import Arch
from wheelset.system.errors import UsageError

Kind = Literal[
    "sdist", "rebuild", "build", "ordinary", "merge", "audit", "verify", "gpu", "companions", "gate"
]


class Scope(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a plan depends on besides the config."""

    use: Literal["release", "workflow", "job"] = "release"
    """`workflow` is the generated one, and `job` stands in for cibuildwheel in another. Both leave
    out what their machines could not test, since nobody is there to test it afterwards."""
    identifiers: tuple[str, ...] | None = None
    """What cibuildwheel selects."""
    pythons: tuple[str, ...] = ()
    config_file: str | None = None
    """cibuildwheel's, if it is not in a usual place."""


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
    identifiers: tuple[str, ...] = ()
    """What cibuildwheel builds for each variant."""


class Ordinary(msgspec.Struct, frozen=True):
    """Wheels that get no variants, and that cibuildwheel builds in one run."""

    tag: str
    identifiers: tuple[str, ...]
    reason: str
    platform: str | None
    """The catalogue's platform with this tag."""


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
    offers: dict[str, Offer] = {}
    ordinary: dict[str, Ordinary] = {}
    """By the name of the step."""
    left_out: dict[str, str] = {}
    """The platforms that get no wheel, with the reason."""
    scope: Scope = Scope()

    @property
    def backends(self) -> dict[str, BackendPlan]:
        """The backends of all platforms."""
        return {n: b for each in self.platforms.values() for n, b in each.backends.items()}

    @property
    def identifiers(self) -> list[str]:
        """Each build of cibuildwheel's that a step makes, in cibuildwheel's order."""
        parts: list[PlatformPlan | Ordinary] = [*self.platforms.values(), *self.ordinary.values()]
        planned = {each for part in parts for each in part.identifiers}
        return [each for each in self.scope.identifiers or () if each in planned]


def make(
    project: Project,
    host: str,
    platforms: Sequence[str] = (),
    builder: Builder | None = None,
    scope: Scope = Scope(),  # noqa: B008
) -> Plan:
    """Plan a release made on a `host` machine. `platforms` and `builder` override the config."""
    names = [
        validation.resolve("platform", name, project.catalogue.platforms)
        for name in platforms or project.config.platforms or [host]
    ]
    builder = builder or project.config.builder
    plans = every = {name: _platform(project, name, builder, host, scope) for name in names}
    ordinary: dict[str, Ordinary] = {}
    if scope.identifiers is not None:
        plans, ordinary = _divide(project, every.values(), host, scope)
    built = {*plans, *(each.platform for each in ordinary.values())}

    steps = [step for plan in plans.values() for step in _steps(plan)]
    steps += [Step(name, "ordinary") for name in ordinary]
    if project.config.sdist:
        # The wheel from the sdist is built last, when the compiler cache can serve it.
        steps = [Step("sdist", "sdist"), *steps, Step("sdist-build", "rebuild", ("sdist",))]
    if scope.use == "workflow":
        steps += _gpu_steps(project, plans.get(COORDINATOR))
    if any(plan.backends for plan in plans.values()):
        merges = tuple(step.name for step in steps if step.kind == "merge")
        steps.append(Step("companions", "companions", merges))
    if scope.use != "job":
        steps.append(Step("gate", "gate", tuple(s.name for s in steps if s.kind != "build")))
    return Plan(
        project=project.name,
        platforms=plans,
        steps={step.name: step for step in steps},
        # A job's wheels are released with those of other jobs, and all must have one metadata.
        offers=_offers(list((every if scope.use == "job" else plans).values())),
        ordinary=ordinary,
        left_out={name: nothing_for(name) for name in names if name not in built},
        scope=scope,
    )


def nothing_for(*platforms: str) -> str:
    return (
        "the project's `requires-python`, and cibuildwheel's `build` and `skip`, select nothing "
        f"for {', '.join(platforms)}"
    )


def _divide(
    project: Project, plans: Iterable[PlatformPlan], host: str, scope: Scope
) -> tuple[dict[str, PlatformPlan], dict[str, Ordinary]]:
    """Give each selected build to a platform, or else to a step that builds it as it is."""
    by_tag = {identifiers.tag_of(project.catalogue.platforms[p.name]): p for p in plans}
    with_variants, ordinary = {}, {}
    for tag in dict.fromkeys(map(identifiers.tag, scope.identifiers or ())):
        plan = by_tag.get(tag)
        reasons = {
            each: _why_ordinary(project, plan, each, host, scope)
            for each in scope.identifiers or ()
            if identifiers.tag(each) == tag
        }
        own = identifiers.narrowed((each for each in reasons if not reasons[each]), scope.pythons)
        rest = identifiers.narrowed(filter(reasons.get, reasons), scope.pythons)
        if plan and own:
            with_variants[tag] = replace(plan, identifiers=own)
        if rest:
            reason = "; ".join(dict.fromkeys(str(reasons[each]) for each in rest))
            ordinary[f"ordinary-{tag}"] = Ordinary(tag, rest, reason, plan.name if plan else None)
    ordered = (with_variants[tag] for tag in by_tag if tag in with_variants)
    return {plan.name: plan for plan in ordered}, ordinary


def _why_ordinary(
    project: Project, plan: PlatformPlan | None, identifier: str, host: str, scope: Scope
) -> str | None:
    version = identifiers.cpython(identifier)
    if plan is None:
        return "the catalogue has no such platform"
    if version is None:
        return "variants are built only for CPython"
    if scope.use == "release":
        return None
    baseline = next(iter(plan.variants))
    if runners.allows_untested(project.config.allow_untested, plan.name, baseline):
        return None
    if version < project.catalogue.platforms[plan.name].oldest_python:
        return "no such Python can be fetched to test the variants"
    if scope.use == "job" and plan.name != host:
        return f"this machine ({host}) cannot test the variants"
    if scope.use == "job" and len(plan.variants) == 1:
        return "only the baseline would be built"
    return None


def _gpu_steps(project: Project, platform: PlatformPlan | None) -> Iterator[Step]:
    groups = {each.group for each in platform.backends.values()} if platform else set()
    for group in project.config.ci.gpu_runners:
        if group not in groups:
            raise UsageError(
                f"tool.wheelset.ci.gpu-runners: no platform builds {group!r} for {COORDINATOR}"
            )
        yield Step(f"gpu-{group}", "gpu", (f"merge-{COORDINATOR}",), COORDINATOR, group)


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


def _platform(
    project: Project, name: str, builder: Builder, host: str, scope: Scope
) -> PlatformPlan:
    config, catalogue = project.config, project.catalogue
    platform = catalogue.platforms[name]
    cross = name != host and builder == "host"
    runner = catalogue.platforms.get(host, platform) if cross else platform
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
        elif (scope.use != "release" and level != wanted[0]) and (
            reason := runners.cannot_run_level(project, name, runner, level)
        ):
            left_out[level] = reason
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
        elif scope.use == "workflow" and (
            reason := runners.cannot_run_backend(project, name, runner, group)
        ):
            left_out[group] = reason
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
