"""What one platform builds and tests, and why it leaves anything out."""

from collections.abc import Sequence
from functools import partial
from typing import Literal

import msgspec
from msgspec.structs import replace

from wheelset.planning import gpu_wheels, runners, variants
from wheelset.planning import levels as cpu_levels
from wheelset.planning.catalogue.cpu import Compiler
from wheelset.planning.catalogue.platforms import System
from wheelset.planning.config import BackendOptions, Builder
from wheelset.planning.gpu_wheels import BackendPlan
from wheelset.planning.project import Project
from wheelset.planning.runners import Evidence, Verifier
from wheelset.planning.variants import Variant
from wheelset.shipped.loader.gpu.api_table import api_of
from wheelset.system.architectures import Arch
from wheelset.system.errors import UsageError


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
    """The baseline, the other CPU levels in rising order, then the GPU builds. Each of the two
    groups is repeated for older versions of `build-against`."""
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
    gpu_only: bool = False
    """Whether the ordinary wheel and the CPU variants are not built. The merge makes the core from
    the Python files of a backend's build."""

    def lowest(self, variant: Variant) -> Variant:
        """The first variant with the same backend and version of `build-against`."""
        key = (variant.backend, variant.version)
        return next(each for each in self.variants.values() if (each.backend, each.version) == key)

    @property
    def baseline_has_own_options(self) -> bool:
        """Whether a preset or `variants` sets the baseline's build apart from the ordinary one."""
        baseline, ordinary = self.variants[self.ordinary.level].options, self.ordinary.options
        return replace(baseline, flags=()) != replace(ordinary, flags=())

    @property
    def builds(self) -> dict[str, Variant]:
        return {self.ordinary.name: self.ordinary, **self.variants}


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


def evidence(project: Project, plan: PlatformPlan, host: str, scope: Scope) -> dict[str, Evidence]:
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
    variables = project.config.backends.get(group, BackendOptions()).environment
    has_own_index = any(key.startswith("PIP_") for key in project.config.environment | variables)
    if group in project.preset_platform(name).lacks and not has_own_index:
        return (
            f"PyPI's {project.config.build_against.name} for {name} has no {group}; name another "
            f"index in `backends.{group}.environment.PIP_EXTRA_INDEX_URL`"
        )
    if cross:
        return f"a cross build has no {group} toolchain; build on {name} itself"
    if scope.use == "workflow":
        return verifier.cannot_publish_backend(group, gpu_wheels.plan(project, group))
    return None


def _backend_levels(
    project: Project, backend: BackendPlan, levels: Sequence[str], named: Sequence[str]
) -> list[tuple[str, bool]]:
    """The levels to build a backend at, and for each whether only a static library needs it."""
    always = [level for level in levels if level in named] or levels[:1]
    # Another copy of code for every architecture would not fit the wheel.
    static = () if named or backend.requires.architectures else project.preset.static_cpu
    return [(level, False) for level in always] + [(e, True) for e in levels if e in static]


def make(project: Project, name: str, builder: Builder, host: str, scope: Scope) -> PlatformPlan:
    config, catalogue = project.config, project.catalogue
    platform = catalogue.platforms[name]
    cross = name != host and builder == "host"
    compiler: Compiler = "apple" if platform.os == "macos" else "gnu"
    if platform.os == "windows" and not cross:
        compiler = "msvc"

    verifier = _verifier(project, name, cross, host, scope, ())
    wanted = cpu_levels.wanted(project, platform.arch)[: 1 if config.gpu_only else None]
    left_out = _levels_left_out(verifier, wanted, compiler, scope)
    if cross and project.dependency:
        raise UsageError(
            f"a cross build cannot link to the {project.dependency.name} of {name}; "
            "build on that platform itself"
        )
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
            planned += [
                replace(make_variant(level, wheel, backend), only_if_static=only_if_static)
                for level, only_if_static in _backend_levels(project, backend, levels, own)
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
        variants={variant.name: variant for variant in variants.for_each_version(project, planned)},
        backends=backends,
        left_out=left_out,
        uses_ninja=compiler == "msvc" and bool(backends),
        gpu_only=config.gpu_only,
        targets=tuple(_verifier(project, name, cross, host, scope, groups).targets),
    )
