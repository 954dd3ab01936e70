"""`wheelset tune`: build the CPU levels, time them, and find those that are worth shipping."""

import logging
import symtable
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib.util import decode_source
from pathlib import Path

from msgspec import structs

from wheelset.formats import timings
from wheelset.formats.results.build import Built, Merged, WheelFamily
from wheelset.pipeline import release
from wheelset.pipeline.tune import published
from wheelset.pipeline.tune.contender import Contender
from wheelset.pipeline.tune.result import PUBLISHED, Published, Tuning
from wheelset.planning import levels as cpu_levels
from wheelset.planning import project as projects
from wheelset.planning.config import Builder
from wheelset.planning.plan import Kind, Scope
from wheelset.planning.project import Project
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


def run(
    root: Path,
    cpu: Sequence[str],
    builder: Builder | None,
    against: Path | bool,
    rounds: int | None,
) -> Tuning:
    """`against` is a wheel to compare with, or whether to fetch the index's."""
    project = projects.load(root, {"gpu": (), "sdist": False, **({"cpu": cpu} if cpu else {})})
    by_tests = not _has_benchmark(project)
    if by_tests and not project.config.test:
        raise UsageError(_NOTHING)
    workspace = _workspace(project, release.chosen_builder(project, builder))
    (platform,) = workspace.plan.platforms.values()
    wanted = cpu_levels.wanted(project, platform.arch)
    if len(wanted) == 1:
        raise UsageError(f"`cpu` has only {wanted[0]}; name others to try, as in `--cpu default`")
    release.preflight(workspace)
    family, core = _merged(workspace, ("build", "merge"))

    with workspace.work.locked(_STEP), console.step(_STEP, workspace.work.log(_STEP)):
        scratch = files.empty_directory(workspace.work.scratch(_STEP))
        options = _options(workspace, scratch, core)
        if not (by_tests or options.check):
            raise UsageError(_NOTHING)
        contender = partial(
            Contender, options, workspace.work.own / "environments", scratch, by_tests
        )
        ours = contender(_STEP, core)
        lacking = ours.lacking()
        timers: dict[str, timing.Timer] = {
            name: partial(ours.time, name) for name in ours.levels if name not in lacking
        }
        found = published.find(against, core, scratch / PUBLISHED)
        theirs = contender(PUBLISHED, found) if isinstance(found, Path) else None
        if theirs:
            timers[PUBLISHED] = theirs.try_to_time
        plan = timing.Rounds(rounds, rounds, 0) if rounds else timing.TO_DECIDE
        log.info("timing %s", ", ".join(timers))
        samples = timing.measure(timers, plan, project.catalogue, project.config.min_speedup)

    unbuilt = {
        step.variant: reason
        for step in workspace.plan.steps.values()
        if step.kind == "build" and (reason := workspace.results.result(step.name, Built).left_out)
    }
    tuning = Tuning(
        project=project,
        levels=[name for name in wanted if name in ours.levels or name != wanted[0]],
        family=family,
        by_tests=by_tests,
        samples=samples,
        comparisons=timings.compare(samples, project.catalogue, project.config.min_speedup),
        untimed=platform.left_out | unbuilt | lacking,
        size_before=core.stat().st_size,
        published=Published(found.name, found.stat().st_size, theirs.failure)
        if theirs and isinstance(found, Path)
        else str(found),
    )
    files.remove(scratch)
    return replace(tuning, size_after=_size_with(workspace, tuning))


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
    workspace = release.planned(project, None, here, [here], builder, Scope(pythons=pythons))
    if not workspace.plan.platforms:
        raise UsageError(f"the project builds no variants for this Python on {here}")
    return workspace


def _merged(workspace: Workspace, kinds: Sequence[Kind]) -> tuple[WheelFamily, Path]:
    """Run a release's own steps, so that it finds them up to date. The path is the core wheel."""
    steps = [s.name for s in workspace.plan.steps.values() if s.kind in kinds]
    release.run(workspace, steps)
    families = workspace.results.result(steps[-1], Merged).families
    if not families:
        raise GateError("the project builds nothing for this machine")
    return families[0], workspace.results.path(steps[-1]) / families[0].core


def _options(workspace: Workspace, scratch: Path, core: Path) -> Options:
    (step,) = (each for each in workspace.plan.steps.values() if each.kind == "verify")
    options = verify_step.inputs(workspace, step).for_copy(workspace.work, scratch)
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
