"""`wheelset tune`: build the CPU levels, time them, and find those that are worth shipping."""

import logging
import symtable
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.util import decode_source
from pathlib import Path

from msgspec import structs

from wheelset.formats.results.build import Built, Merged, WheelFamily
from wheelset.formats.results.verify import ORDINARY
from wheelset.pipeline import release
from wheelset.pipeline.tune import gap, published
from wheelset.pipeline.tune.contender import Contender
from wheelset.pipeline.tune.result import PUBLISHED, Tuning
from wheelset.planning import levels as cpu_levels
from wheelset.planning import plan
from wheelset.planning import project as projects
from wheelset.planning.config import Builder
from wheelset.planning.plan import Kind, Scope
from wheelset.planning.project import Project
from wheelset.planning.runners import COORDINATOR
from wheelset.steps.verify import standalone, timing
from wheelset.steps.verify import step as verify_step
from wheelset.steps.verify.options import Options
from wheelset.steps.verify.wheel_set import WheelSet
from wheelset.system import console, files, host
from wheelset.system.errors import GateError, UsageError
from wheelset.workspace.state import Workspace

log = logging.getLogger(__name__)

_STEP = "tune"
_NOTHING = (
    "there is nothing to time: give the check file a benchmark() that returns {name: function}, "
    "or set `test`"
)


@dataclass(frozen=True, kw_only=True)
class Request:
    root: Path
    builder: Builder | None
    against: Path | bool
    """A wheel to compare with, or whether to fetch the index's."""
    rounds: int | None
    for_workflow: bool
    """Whether a workflow makes the release, and not this machine."""


def run(request: Request, cpu: Sequence[str]) -> Tuning:
    """Try the levels in `cpu` or the config, and more if none matches the ordinary wheel."""
    tuning, workspace, ordinary = _measure(request, cpu)
    if ordinary and all(tuning.is_slow(name) for name in tuning.levels if tuning.gain(name)):
        scratch = files.empty_directory(workspace.work.scratch(_STEP))
        used = gap.features_used(tuning.project, tuning.best, ordinary, scratch)
        candidates = gap.candidates(tuning.project, tuning.best, used)
        if proposed := [name for name in candidates if name not in tuning.levels]:
            log.info("the ordinary wheel is faster, and uses %s too", ", ".join(used))
            tuning, workspace, _ = _measure(request, [*tuning.levels, *proposed])
        tuning = replace(tuning, tried_features=used, proposed=proposed)
    files.remove(workspace.work.scratch(_STEP))
    return replace(tuning, size_after=_size_with(workspace, tuning))


def _measure(request: Request, cpu: Sequence[str]) -> tuple[Tuning, Workspace, Path | None]:
    """Build and time some levels. The path is the ordinary wheel, if it could be timed."""
    overrides = {"gpu": (), "sdist": False, **({"cpu": tuple(cpu)} if cpu else {})}
    against = projects.load(request.root).config.build_against
    newest = structs.replace(against, versions=tuple(against.built_versions[:1]))
    project = projects.load(request.root, {**overrides, "build_against": newest})
    by_tests = not _has_benchmark(project)
    if by_tests and not project.config.test:
        raise UsageError(_NOTHING)
    workspace = _workspace(project, release.chosen_builder(project, request.builder))
    (platform,) = workspace.plan.platforms.values()
    wanted = cpu_levels.wanted(project, platform.arch)
    if len(wanted) == 1:
        raise UsageError(f"`cpu` has only {wanted[0]}; name others to try, as in `--cpu default`")
    release.preflight(workspace)
    family, core = _merged(workspace, ("build", "merge"))
    ordinary = core.parent / family.ordinary

    with workspace.work.locked(_STEP), console.step(_STEP, workspace.work.log(_STEP)):
        scratch = files.empty_directory(workspace.work.scratch(_STEP))
        options = _options(workspace, scratch, core)
        if not (by_tests or options.check):
            raise UsageError(_NOTHING)
        environments = workspace.work.own / "environments"
        contender = partial(Contender, options, environments, scratch, by_tests)
        ours = contender(_STEP, core)
        lacking = ours.lacking()
        runnable = [name for name in ours.levels if name not in lacking]
        found = {
            ORDINARY: ordinary if family.ordinary else family.left_out[ORDINARY],
            PUBLISHED: published.find(request.against, core, scratch / PUBLISHED),
        }
        others = {name: contender(name, p) for name, p in found.items() if isinstance(p, Path)}
        timers: dict[str, timing.Timer] = {name: partial(ours.time, name) for name in runnable}
        timers |= {name: each.try_to_time for name, each in others.items()}
        fixed = request.rounds
        rounds = timing.Rounds(fixed, fixed, 0) if fixed else timing.TO_DECIDE
        log.info("timing %s", ", ".join(timers))
        samples = timing.measure(timers, rounds, project.catalogue, project.config.min_speedup)
        peers = {
            name: others[name].as_peer_of(ours, runnable[-1]) if name in others else str(each)
            for name, each in found.items()
        }

    unbuilt = {
        step.variant: reason
        for step in workspace.plan.steps.values()
        if step.kind == "build" and (reason := workspace.results.result(step.name, Built).left_out)
    }
    tuning = Tuning(
        project=project,
        levels=wanted,
        family=family,
        by_tests=by_tests,
        samples=samples,
        untimed=platform.left_out | unbuilt | lacking,
        unshippable=dict(_unshippable(project, wanted))
        if request.for_workflow
        else platform.left_out,
        peers=peers,
        size_before=core.stat().st_size,
    )
    return tuning, workspace, ordinary if ORDINARY in samples else None


def _unshippable(project: Project, levels: Sequence[str]) -> Iterator[tuple[str, str]]:
    """Each level that the workflow's plan would have on no platform, with the plan's reason."""
    catalogue, ci = project.catalogue, structs.replace(project.config.ci, gpu_runners={})
    arch = catalogue.levels[levels[0]].arch
    planned = ci.platforms or (catalogue.platforms if ci.builder != "host" else [COORDINATOR])
    names = [name for name in planned if catalogue.platforms[name].arch == arch]
    scope = Scope(use="workflow", has_sde=ci.accept_sde_licence)
    for level in levels[1:] if names else ():
        config = structs.replace(project.config, cpu=(level,), ci=ci, require_hardware=())
        alone = structs.replace(project, config=config, named_levels=())
        made = plan.make(alone, COORDINATOR, names, ci.builder, scope)
        if not any(level in platform.variants for platform in made.platforms.values()):
            yield level, f"in the workflow, {made.platforms[names[0]].left_out[level]}"


def _has_benchmark(project: Project) -> bool:
    if not project.config.check:
        return bool(project.preset.check)
    path = project.root / project.config.check
    try:
        table = symtable.symtable(decode_source(path.read_bytes()), str(path), "exec")
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"{path} is not valid Python: {error}") from None
    return "benchmark" in table.get_identifiers()


def _workspace(project: Project, builder: Builder) -> Workspace:
    here = host.platform()
    pythons = ("{}.{}".format(*sys.version_info),) if builder == "cibuildwheel" else ()
    scope = structs.replace(release.as_here(project), pythons=pythons)
    workspace = release.planned(project, None, here, [here], builder, scope)
    if not workspace.plan.platforms:
        raise UsageError(f"the project builds no variants for this Python on {here}")
    return workspace


def _merged(workspace: Workspace, kinds: Sequence[Kind]) -> tuple[WheelFamily, Path]:
    """Run a release's own steps, so that it finds them up to date. The path is the core wheel."""
    steps = [s.name for s in workspace.plan.steps.values() if s.kind in kinds]
    console.expect(steps)
    release.run(workspace, steps)
    families = workspace.results.result(steps[-1], Merged).families
    if not families:
        raise GateError("the project builds nothing for this machine")
    return families[0], workspace.results.path(steps[-1]) / families[0].core


def _options(workspace: Workspace, scratch: Path, core: Path) -> Options:
    (step,) = (each for each in workspace.plan.steps.values() if each.kind == "verify")
    given = verify_step.options(workspace, step)
    options = verify_step.private(given, workspace.source, workspace.work, scratch)
    check = options.check or standalone.stored_check(WheelSet.read(core), scratch)
    return replace(options, check=check, targets=())


def _size_with(workspace: Workspace, tuning: Tuning) -> int:
    """The size of the core wheel with only the kept levels. That takes a merge, and no build."""
    if all(variant.name in tuning.kept for variant in tuning.family.variants):
        return tuning.size_before
    project, (platform,) = workspace.project, workspace.plan.platforms.values()
    kept = structs.replace(project, config=structs.replace(project.config, cpu=tuple(tuning.kept)))
    _, core = _merged(_workspace(kept, platform.builder), ("merge",))
    return core.stat().st_size
