"""The plan: config and catalogue as an immutable graph of steps.

Planning is pure. It starts no process, and knows the host only by the name that it is given.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Literal

import msgspec
from msgspec.structs import replace

from wheelset.planning import (
    identifiers,
    markers,
    platform_plan,
    runners,
    validation,
    variants,
)
from wheelset.planning.catalogue.gpu import Install
from wheelset.planning.config import BackendOptions, Builder, BuildOptions
from wheelset.planning.gpu_wheels import BackendPlan as BackendPlan
from wheelset.planning.platform_plan import PlatformPlan as PlatformPlan
from wheelset.planning.platform_plan import Scope as Scope
from wheelset.planning.project import Project
from wheelset.planning.runners import COORDINATOR, Evidence
from wheelset.planning.variants import Variant as Variant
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


class Offer(msgspec.Struct, frozen=True):
    """How the core's metadata requires a backend's wheel."""

    install: Install
    marker: str
    """True on the platforms that are planned to have the wheel."""
    extra: str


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
    plans = every = {
        name: platform_plan.make(project, name, builder, host, scope) for name in names
    }
    ordinary: dict[str, Ordinary] = {}
    if scope.identifiers is not None:
        plans, ordinary = _divide(project, every.values(), host, scope)
    built = {*plans, *(each.platform for each in ordinary.values())}
    left_out = {name: nothing_for(name) for name in names if name not in built}
    if project.config.gpu_only:
        left_out |= _without_backend(plans, scope)
        plans = {name: plan for name, plan in plans.items() if plan.backends}
    if project.config.gpu_only or project.dependency:
        # Without the loader, a wheel would bundle the dependency or the driver, or break on them.
        why = "{}, and an ordinary wheel cannot serve `build-against` or `gpu-only`"
        left_out |= {", ".join(o.identifiers): why.format(o.reason) for o in ordinary.values()}
        ordinary = {}
    evidence = {n: platform_plan.evidence(project, each, host, scope) for n, each in every.items()}
    if scope.use != "release":
        # One job of several has only a part of the release.
        _require_named(project, every if scope.use == "job" else plans, scope)
    if scope.use == "workflow":
        _require_check(project, plans.values(), evidence)

    return Plan(
        project=project.name,
        platforms=plans,
        steps={step.name: step for step in _all_steps(project, plans, ordinary, scope)},
        # A job's wheels are released with those of other jobs, and all must have one metadata.
        offers=_offers(list((every if scope.use == "job" else plans).values())),
        ordinary=ordinary,
        left_out=left_out,
        scope=scope,
        evidence={name: evidence[name] for name in plans},
    )


def _without_backend(plans: dict[str, PlatformPlan], scope: Scope) -> dict[str, str]:
    """Why each platform that has no backend has none. Raises if that leaves nothing to release."""
    bare = {name: "; ".join(p.left_out.values()) for name, p in plans.items() if not p.backends}
    if bare and len(bare) == len(plans) and scope.use != "job":
        reasons = "".join(f"\n  {name}: {why}" for name, why in bare.items())
        raise UsageError(f"tool.wheelset.gpu-only: no platform has a backend:{reasons}")
    return bare


def _all_steps(
    project: Project, plans: dict[str, PlatformPlan], ordinary: Iterable[str], scope: Scope
) -> list[Step]:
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
    return steps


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
    """A backend that nothing runs ships on the strength of its self-test, and of the CPU."""
    why = "without a `check` it cannot test itself on users' GPUs; write one"
    if project.config.gpu_only:
        why = "users have no CPU build to fall back on; add a runner to `ci.gpu-runners`"
    elif project.config.check or project.preset.check:
        return
    for plan in plans:
        for wheel, backend in plan.backends.items():
            allowed = runners.is_listed(project.config.allow_untested, plan.name, backend.group)
            variant = next(each for each in plan.variants.values() if each.backend == wheel)
            if evidence[plan.name][variant.name] == "not run" and not allowed:
                raise UsageError(
                    f"nothing runs {backend.group} on {plan.name}, and {why}, or name it in "
                    "`allow-untested`"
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
    # Only the index knows the oldest Python that a dependency has a wheel for. Each build asks it.
    pythons = () if project.dependency and identifiers.OLDEST in scope.pythons else scope.pythons
    for tag in dict.fromkeys(map(identifiers.tag, scope.identifiers or ())):
        plan = by_tag.get(tag)
        reasons = {
            each: _why_ordinary(project, plan, each, host, scope)
            for each in scope.identifiers or ()
            if identifiers.tag(each) == tag
        }
        own = identifiers.narrowed((each for each in reasons if not reasons[each]), pythons)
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
    if scope.use == "job" and len(plan.variants) == 1 and not project.dependency:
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

    def inspected(variant: str) -> tuple[Step, ...]:
        build = f"build-{name}-{variant}"
        first = () if variant == variants.ORDINARY else tuple(step.name for step in ordinary)
        return (
            Step(build, "build", first, name, variant),
            Step(f"inspect-{name}-{variant}", "inspect", (build,), name, variant),
        )

    ordinary = () if platform.gpu_only else inspected(variants.ORDINARY)
    baseline = () if platform.gpu_only else inspected(platform.ordinary.level)

    def needs(variant: Variant) -> Iterator[str]:
        yield from (step.name for step in ordinary)
        if variant.only_if_static:
            yield f"build-{name}-{platform.lowest(variant).name}"
        # A comparison with the CPU build tells whether one build of a backend serves every Python.
        if variant.backend and not platform.gpu_only:
            yield f"build-{name}-{variant.cpu_name}"

    builds = [
        Step(f"build-{name}-{variant.name}", "build", tuple(needs(variant)), name, variant.name)
        for variant in list(platform.variants.values())[1:]
        if variant.backend or not platform.gpu_only
    ]
    builds[:0] = [*ordinary, *baseline]
    yield from builds
    yield Step(f"merge-{name}", "merge", tuple(step.name for step in builds), name)
    yield Step(f"audit-{name}", "audit", (f"merge-{name}",), name)
    yield Step(f"verify-{name}", "verify", (f"merge-{name}",), name)
