"""Preparing a plan, in one way for every entry point, and running a release in one process."""

import logging
import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from msgspec import structs

from wheelset.pipeline import pythons as interpreters
from wheelset.pipeline import runner
from wheelset.planning import identifiers, plan, project, validation
from wheelset.planning.config import Builder
from wheelset.planning.plan import Scope, Step
from wheelset.planning.project import Project
from wheelset.planning.runners import COORDINATOR
from wheelset.shipped.loader import cpu
from wheelset.system import host
from wheelset.system.environments import building_for
from wheelset.system.errors import UsageError
from wheelset.workspace.state import Workspace

log = logging.getLogger(__name__)

_VERIFY_ELSEWHERE = "to publish it, `--join` a result from another machine, or see `allow-untested`"


def prepare(
    root: Path,
    home: Path | None = None,
    platforms: Sequence[str] = (),
    builder: Builder | None = None,
    pythons: Sequence[str] = (),
) -> Workspace:
    """Read and plan a project. Nox has no options of ours, so variables can stand in for them."""
    loaded = project.load(root)
    names = platforms or _listed("WHEELSET_PLATFORMS") or loaded.config.platforms
    scope = structs.replace(as_here(loaded), pythons=tuple(pythons or _listed("WHEELSET_PYTHONS")))
    here = host.platform()
    return planned(loaded, home, here, names or [here], chosen_builder(loaded, builder), scope)


def as_here(loaded: Project) -> Scope:
    """What this machine can run."""
    catalogue, features = loaded.catalogue, host.cpu_features(loaded.catalogue.features)
    levels = catalogue.levels_of(cpu.architecture())
    return Scope(
        runs=tuple(name for name in levels if features >= {*catalogue.level_features(name)}),
        has_sde=bool(host.which("sde64") or host.which("sde")),
    )


def chosen_builder(loaded: Project, given: Builder | None) -> Builder:
    if given is None and (named := os.environ.get("WHEELSET_BUILDER")):
        given = validation.convert(validation.fold(named), Builder, "WHEELSET_BUILDER")  # type: ignore[arg-type]
    return given or loaded.config.builder


def prepare_workflow(
    root: Path, home: Path | None = None, *, small: bool = False, gpu_runners: bool = True
) -> Workspace:
    """The plan of the generated workflow. It is the same on every machine."""
    loaded = project.load(root)
    ci = loaded.config.ci
    is_portable = ci.builder == "cibuildwheel"
    names = ci.platforms or (tuple(loaded.catalogue.platforms) if is_portable else (COORDINATOR,))
    pythons = (identifiers.OLDEST,) if small and is_portable else ()
    scope = Scope(use="workflow", pythons=pythons, has_sde=ci.accept_sde_licence)
    workspace = planned(loaded, home, COORDINATOR, names, ci.builder, scope)
    return workspace if gpu_runners else _without_gpu_runners(workspace)


def _without_gpu_runners(workspace: Workspace) -> Workspace:
    """The same builds for a fork's pull request, whose gate does not wait for the GPU jobs."""
    made, config = workspace.plan, workspace.project.config
    skipped = {name: step for name, step in made.steps.items() if step.kind == "gpu"}
    steps = {
        name: structs.replace(step, needs=tuple(each for each in step.needs if each not in skipped))
        for name, step in made.steps.items()
        if name not in skipped
    }
    allowed = (*config.allow_untested, *(f"{s.platform}/{s.variant}" for s in skipped.values()))
    config = structs.replace(config, allow_untested=allowed, require_hardware=())
    loaded = structs.replace(workspace.project, config=config)
    return replace(workspace, project=loaded, plan=structs.replace(made, steps=steps))


def planned(
    loaded: Project,
    home: Path | None,
    here: str,
    platforms: Sequence[str],
    builder: Builder,
    scope: Scope,
) -> Workspace:
    """Planning is pure, so what cibuildwheel selects is asked here and handed to it."""
    names = [validation.resolve("platform", n, loaded.catalogue.platforms) for n in platforms]
    if builder == "cibuildwheel" and scope.identifiers is None:
        from wheelset.steps.building.cibuildwheel import selection

        for each in scope.pythons:
            if not re.fullmatch(rf"3\.\d+t?|{identifiers.OLDEST}", each):
                raise UsageError(f"cibuildwheel brings its own Pythons: give 3.N, not {each!r}")
        selected = selection.of_platforms(loaded, names, for_workflow=scope.use == "workflow")
        scope = structs.replace(scope, identifiers=tuple(selected))
    made = plan.make(loaded, here, names, builder, scope)
    if scope.pythons and any(platform.cross for platform in made.platforms.values()):
        raise UsageError("a cross build is for the Python that runs wheelset; name no other")
    return Workspace(loaded, made, home or loaded.root)


def each_python(workspace: Workspace) -> list[Workspace]:
    """cibuildwheel builds for all Pythons in one step. The host builder takes a run for each."""
    scope = workspace.plan.scope
    if scope.identifiers is not None or not scope.pythons:
        return [workspace]
    return [replace(workspace, python=python) for python in dict.fromkeys(scope.pythons)]


def narrowed(workspace: Workspace, steps: Iterable[Step]) -> Workspace:
    """The workspace of a machine that runs only some steps, for `preflight` and `setup`."""
    made, steps = workspace.plan, list(steps)
    names, platforms = {step.name for step in steps}, {step.platform for step in steps}
    part = structs.replace(
        made,
        platforms={name: each for name, each in made.platforms.items() if name in platforms},
        ordinary={name: each for name, each in made.ordinary.items() if name in names},
    )
    return replace(workspace, plan=part)


def preflight(workspace: Workspace) -> None:
    from wheelset.steps.building import preflight as checks

    made = workspace.plan
    if not (made.platforms or made.ordinary):
        raise UsageError(plan.nothing_for(*made.left_out))
    if made.scope.use == "release":
        for name, reason in made.left_out.items():
            log.info("%s: left out: %s", name, reason)
        for platform in made.platforms.values():
            for name, reason in platform.left_out.items():
                log.info("%s: %s is left out: %s", platform.name, name, reason)
            for name in workspace.project.named_levels:
                if made.evidence[platform.name].get(name) == "not run":
                    log.info("%s: nothing here runs %s; %s", platform.name, name, _VERIFY_ELSEWHERE)
    for each in each_python(workspace):
        with building_for(interpreters.of(each)):
            if made.platforms:
                checks.check(each)


def run(workspace: Workspace, only: Sequence[str] = ()) -> None:
    """Run every step, or `only` some, whose needs must then be there already."""
    steps = workspace.plan.steps
    names = [validation.resolve("step", name, steps) for name in only]
    if not names:
        preflight(workspace)
    wanted = []
    for name in names:
        if steps[name].kind == "build":  # it is compared with the builds that it needs
            wanted += [need for need in steps[name].needs if steps[need].kind == "build"]
        wanted.append(name)
    with workspace.work.locked("release"):
        for each in each_python(workspace):
            for name in dict.fromkeys(wanted or steps):
                runner.run_step(each, steps[name])


def _listed(variable: str) -> list[str]:
    return os.environ.get(variable, "").replace(",", " ").split()
