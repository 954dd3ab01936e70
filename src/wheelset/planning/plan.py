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
from wheelset.planning.config import BackendOptions, Builder, BuildOptions
from wheelset.planning.gpu_wheels import BackendPlan as BackendPlan
from wheelset.planning.project import Project
from wheelset.planning.runners import COORDINATOR, Evidence, Verifier
from wheelset.planning.variants import Variant as Variant
from wheelset.shipped.loader.gpu.api_table import api_of
from wheelset.system.architectures import Arch
from wheelset.system.errors import UsageError

Kind = Literal[
    "sdist",
    "rebuild",
    "build",
    "inspect",
    "ordinary",
    "merge",
    "audit",
    "verify",
    "gpu",
    "companions",
    "gate",
]


class Scope(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a plan depends on besides the config."""

    use: Literal["release", "workflow", "job"] = "release"
    """`workflow` is the generated one, and `job` stands in for cibuildwheel in another. Only a
    `release` can wait for results from other machines."""
    runs: tuple[str, ...] | None = None
    """The levels that the host's CPU runs, if they were measured."""
    has_sde: bool = False
    """Whether Intel SDE is there to verify with."""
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
    ordinary: Variant
    """The build that the variants are compared with. It does not ship."""
    variants: dict[str, Variant]
    """The baseline, the other CPU levels in rising order, then the GPU builds."""
    backends: dict[str, BackendPlan]
    """Most preferred first."""
    left_out: dict[str, str]
    """What the config asks for and this platform cannot have, with the reason."""
    targets: tuple[str, ...]
    identifiers: tuple[str, ...] = ()
    """What cibuildwheel builds for each variant."""
    uses_ninja: bool = False
    """MSBuild cannot use conda-forge's CUDA, and Vulkan's shader build exceeds its path limit. The
    CPU levels use Ninja too, or none of their files would equal a backend's."""

    @property
    def builds(self) -> dict[str, Variant]:
        return {self.ordinary.name: self.ordinary, **self.variants}


class Ordinary(msgspec.Struct, frozen=True):
    """Wheels that get no variants, and that cibuildwheel builds in one run."""

    tag: str
    identifiers: tuple[str, ...]
    reason: str
    platform: str | None
    """The catalogue's platform with this tag."""
    options: BuildOptions = BuildOptions()
    """What the preset needs for a portable build."""


class Step(msgspec.Struct, frozen=True, omit_defaults=True):
    name: str
    kind: Kind
    needs: tuple[str, ...] = ()
    platform: str = ""
    variant: str = ""
    runner: str = ""
    """For a `gpu` step, the label of the machine with that GPU."""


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
    evidence: dict[str, dict[str, Evidence]] = {}
    """What is expected of each platform's variants."""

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
    evidence = {name: _evidence(project, each, host, scope) for name, each in every.items()}
    if scope.use != "release":
        # One job of several has only a part of the release.
        _require_named(project, every if scope.use == "job" else plans, scope)
    if scope.use == "workflow":
        _require_check(project, plans.values(), evidence)

    steps = [step for plan in plans.values() for step in _steps(plan)]
    steps += [Step(name, "ordinary") for name in ordinary]
    if project.config.sdist:
        # The wheel from the sdist is built last, when the compiler cache can serve it.
        steps = [Step("sdist", "sdist"), *steps, Step("sdist-build", "rebuild", ("sdist",))]
    if scope.use == "workflow":
        steps += _gpu_steps(project, plans)
    if any(plan.backends for plan in plans.values()):
        merges = tuple(step.name for step in steps if step.kind == "merge")
        steps.append(Step("companions", "companions", merges))
    if scope.use != "job":
        results = tuple(step.name for step in steps if step.kind not in ("build", "inspect"))
        steps.append(Step("gate", "gate", results))
    return Plan(
        project=project.name,
        platforms=plans,
        steps={step.name: step for step in steps},
        # A job's wheels are released with those of other jobs, and all must have one metadata.
        offers=_offers(list((every if scope.use == "job" else plans).values())),
        ordinary=ordinary,
        left_out={name: nothing_for(name) for name in names if name not in built},
        scope=scope,
        evidence={name: evidence[name] for name in plans},
    )


def _require_named(project: Project, plans: dict[str, PlatformPlan], scope: Scope) -> None:
    """Raise if the config names a level or backend that no platform would ship."""
    catalogue, config, problems = project.catalogue, project.config, []
    needed = [n for n in config.gpu if not config.backends.get(n, BackendOptions()).optional]
    keys = dict.fromkeys(project.named_levels, "cpu")
    keys |= dict.fromkeys(needed if scope.use == "workflow" else (), "gpu")
    for name, key in keys.items():
        concerned = [
            plan
            for plan in plans.values()
            if key == "gpu" or catalogue.levels[name].arch == plan.arch
        ]
        lacking = [
            plan
            for plan in concerned
            if name in plan.left_out and name not in catalogue.platforms[plan.name].implied
        ]
        if lacking and lacking == concerned:
            reasons = "".join(f"\n  {plan.name}: {plan.left_out[name]}" for plan in lacking)
            problems.append(f"tool.wheelset.{key} names {name}, which would ship nowhere:{reasons}")
    if problems:
        raise UsageError("\n".join(problems))


def _require_check(
    project: Project, plans: Iterable[PlatformPlan], evidence: dict[str, dict[str, Evidence]]
) -> None:
    """A backend that nothing runs ships on the strength of its self-test, which takes a check."""
    if project.config.check or project.preset.check:
        return
    for plan in plans:
        for wheel, backend in plan.backends.items():
            allowed = runners.is_listed(project.config.allow_untested, plan.name, backend.group)
            variant = next(each for each in plan.variants.values() if each.backend == wheel)
            if evidence[plan.name][variant.name] == "not run" and not allowed:
                raise UsageError(
                    f"nothing runs {backend.group} on {plan.name}, and without a `check` it cannot "
                    "test itself on users' GPUs; write one, or name it in `allow-untested`"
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
        covered = partial(identifiers.is_covered, project.python_api if own else None)
        others = (each for each in reasons if reasons[each] and not covered(each))
        rest = identifiers.narrowed(others, scope.pythons)
        if plan and own:
            with_variants[tag] = replace(plan, identifiers=own)
        if rest:
            reason = "; ".join(dict.fromkeys(str(reasons[each]) for each in rest))
            name = plan.name if plan else None
            ordinary[f"ordinary-{tag}"] = Ordinary(
                tag, rest, reason, name, _portable(project, name)
            )
    ordered = (with_variants[tag] for tag in by_tag if tag in with_variants)
    return {plan.name: plan for plan in ordered}, ordinary


def _portable(project: Project, platform: str | None) -> BuildOptions:
    """The preset's options, less its switches: an ordinary wheel keeps the project's backends."""
    here = project.preset_platform(platform)
    return BuildOptions(defines=project.preset.defines | here.defines, environment=here.environment)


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
    if runners.is_listed(project.config.allow_untested, plan.name, baseline):
        return None
    if version < project.catalogue.platforms[plan.name].oldest_python:
        return "no such Python can be fetched to test the variants"
    if scope.use == "job" and plan.name != host:
        return f"this machine ({host}) cannot test the variants"
    if scope.use == "job" and len(plan.variants) == 1:
        return "only the baseline would be built"
    if scope.use == "job" and host == "windows-aarch64":
        return "the audit's decoder has no wheel for this machine"
    return None


def _gpu_steps(project: Project, plans: dict[str, PlatformPlan]) -> Iterator[Step]:
    for key, label in project.config.ci.gpu_runners.items():
        platform, name = runners.gpu_runner_target(key)
        backends = plans[platform].backends if platform in plans else {}
        known = dict.fromkeys([*(each.group for each in backends.values()), *backends])
        if name not in known:
            others = f"; it has {', '.join(known)}" if known else ""
            raise UsageError(
                f"tool.wheelset.ci.gpu-runners: no platform builds {name!r} for {platform}{others}"
            )
        suffix = name if platform == COORDINATOR else f"{platform}-{name}"
        yield Step(f"gpu-{suffix}", "gpu", (f"merge-{platform}",), platform, name, label)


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

    ordinary = Step(f"build-{name}-{variants.ORDINARY}", "build", (), name, variants.ORDINARY)
    inspect = Step(f"inspect-{name}", "inspect", (ordinary.name,), name, variants.ORDINARY)

    def needs(variant: Variant) -> Iterator[str]:
        yield from (ordinary.name, inspect.name)
        if variant.only_if_static:
            yield f"build-{name}-{variant.backend}"
        # A comparison with the CPU build tells whether one build of a backend serves every Python.
        if variant.backend:
            yield f"build-{name}-{variant.level}"

    builds = [
        Step(f"build-{name}-{variant.name}", "build", tuple(needs(variant)), name, variant.name)
        for variant in platform.variants.values()
    ]
    yield from (ordinary, inspect, *builds)
    yield Step(f"merge-{name}", "merge", tuple(step.name for step in (ordinary, *builds)), name)
    yield Step(f"audit-{name}", "audit", (f"merge-{name}",), name)
    yield Step(f"verify-{name}", "verify", (f"merge-{name}",), name)


def _verifier(
    project: Project, name: str, cross: bool, host: str, scope: Scope, groups: Sequence[str]
) -> Verifier:
    platforms, is_workflow = project.catalogue.platforms, scope.use == "workflow"
    platform = platforms[name]
    runs = platforms.get(host if cross else name, platform).runs
    if scope.use == "release" or (name == host and scope.runs is not None):
        runs = scope.runs
    if cross and platform.os == "macos":
        runs = ()
    has_sde = bool(project.config.targets) or (scope.has_sde and not (platform.musl or cross))
    targets = [
        each
        for each in cpu_levels.targets(project, platform, groups)
        if each not in project.config.skip_targets and (has_sde or not each.startswith(runners.SDE))
    ]
    return Verifier(
        project, name, targets, runs, project.config.ci.gpu_runners if is_workflow else ()
    )


def _evidence(project: Project, plan: PlatformPlan, host: str, scope: Scope) -> dict[str, Evidence]:
    groups = [each.group for each in plan.backends.values()]
    verifier = _verifier(project, plan.name, plan.cross, host, scope, groups)
    return {
        name: verifier.of_backend(plan.backends[each.backend].group, each.backend)
        if each.backend
        else verifier.of_level(each.level)
        for name, each in plan.variants.items()
    }


def _levels_left_out(
    verifier: Verifier, wanted: Sequence[str], compiler: Compiler, scope: Scope
) -> dict[str, str]:
    project, name = verifier.project, verifier.platform
    catalogue, baseline = project.catalogue, wanted[0]
    kept = {baseline}
    if scope.use == "release":
        # Results can be joined from other machines, as they must be if not even the baseline runs.
        is_foreign = verifier.of_level(baseline) == "not run"
        kept.update(wanted if is_foreign or scope.runs is None else project.named_levels)
    left_out = {}
    for level in wanted:
        has_flags = catalogue.levels[level].flags_for(compiler) is not None
        if level in catalogue.platforms[name].implied:
            left_out[level] = f"the baseline of {name} includes this level"
        elif not (has_flags or level.partition("+")[0] in project.preset_platform(name).cpu):
            left_out[level] = f"{compiler} has no flags for this level"
        elif level not in kept and (
            reason := verifier.cannot_publish_level(level, scope.use != "release")
        ):
            left_out[level] = reason
    return left_out


def _why_no_backend(verifier: Verifier, group: str, cross: bool, scope: Scope) -> str | None:
    project, name = verifier.project, verifier.platform
    platform = project.catalogue.platforms[name]
    if platform.os not in project.catalogue.backends[group].systems:
        return f"there is no {group} on {platform.os}"
    if not {group, api_of(group)}.isdisjoint(platform.lacks):
        return f"there is no {group} toolkit for {name}"
    if cross:
        return f"a cross build has no {group} toolchain; build on {name} itself"
    if scope.use == "workflow":
        return verifier.cannot_publish_backend(group, gpu_wheels.plan(project, group))
    return None


def _platform(
    project: Project, name: str, builder: Builder, host: str, scope: Scope
) -> PlatformPlan:
    config, catalogue = project.config, project.catalogue
    platform = catalogue.platforms[name]
    cross = name != host and builder == "host"
    compiler: Compiler = "apple" if platform.os == "macos" else "gnu"
    if platform.os == "windows" and not cross:
        compiler = "msvc"

    verifier = _verifier(project, name, cross, host, scope, ())
    wanted = cpu_levels.wanted(project, platform.arch)
    left_out = _levels_left_out(verifier, wanted, compiler, scope)
    levels = [level for level in wanted if level not in left_out]
    make_variant = partial(variants.make, project, name, compiler)
    planned = [make_variant(level) for level in levels]

    backends: dict[str, BackendPlan] = {}
    inherited = set(project.preset_platform(name).gpu).difference(project.dropped_backends)
    for group in (each for each in catalogue.backends if each in (*config.gpu, *inherited)):
        if reason := _why_no_backend(verifier, group, cross, scope):
            if group in inherited:
                raise UsageError(
                    f"the ordinary build for {name} has {group}, which its users would lose: "
                    f'{reason}. To release without it, set `drop-gpu = ["{group}"]`.'
                )
            left_out[group] = reason
            continue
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

    groups = [each.group for each in backends.values()]
    return PlatformPlan(
        name=name,
        os=platform.os,
        arch=platform.arch,
        musl=platform.musl,
        builder=builder,
        cross=cross,
        compiler=compiler,
        ordinary=variants.ordinary(project, name, levels[0]),
        variants={variant.name: variant for variant in planned},
        backends=backends,
        left_out=left_out,
        uses_ninja=compiler == "msvc" and bool(backends),
        targets=tuple(_verifier(project, name, cross, host, scope, groups).targets),
    )
