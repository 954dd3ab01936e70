"""The plan's graph, divided into jobs. Nothing here depends on this machine or on a CI service."""

import re
from dataclasses import dataclass, field

from wheelset.planning import identifiers
from wheelset.planning.catalogue.platforms import Container
from wheelset.planning.plan import Plan, Step
from wheelset.planning.project import Project
from wheelset.planning.runners import COORDINATOR
from wheelset.system.errors import UsageError

GATE = "gate"


@dataclass(frozen=True)
class Job:
    """Steps that run on one machine, one after another."""

    name: str
    stage: str
    """The jobs of a stage do the same kind of work, and none needs another."""
    runner: str
    container: Container | None = None
    steps: list[Step] = field(default_factory=list)
    needs: list[str] = field(default_factory=list)
    """The jobs whose results it reads."""


def divide(project: Project, made: Plan) -> dict[str, Job]:
    """Each job comes after all that it needs."""
    jobs: dict[str, Job] = {}
    owners: dict[str, str] = {}
    for step in made.steps.values():
        empty = _job(project, made, step)
        if not re.fullmatch(r"[a-z0-9][a-z0-9_.-]*", empty.name):
            raise UsageError(
                f"{empty.name!r} cannot name a job; use lower-case letters, digits and '-'"
            )
        job = jobs.setdefault(empty.name, empty)
        job.steps.append(step)
        owners[step.name] = job.name
        for needed in (owners[name] for name in step.needs):
            if needed not in (job.name, *job.needs):
                job.needs.append(needed)
    return jobs


def part(made: Plan, step: Step) -> str:
    """All CPU levels share a job, and so a compiler cache. Each backend wheel has its own."""
    return made.platforms[step.platform].builds[step.variant].backend or "cpu"


def runner(project: Project, platform: str) -> str:
    label = project.catalogue.platforms[platform].runner
    if not label:
        raise UsageError(
            f"tool.wheelset.catalogue.platforms.{platform}: the workflow needs `runner`"
        )
    return label


def _job(project: Project, made: Plan, step: Step) -> Job:
    coordinator = runner(project, COORDINATOR)
    if step.kind in ("sdist", "rebuild"):
        return Job("sdist", "build", coordinator)
    if step.kind == "ordinary":
        planned = made.ordinary[step.name]
        machine = planned.platform or identifiers.built_on(planned.tag)
        return Job(step.name, "build", runner(project, machine))
    if not step.platform:
        return Job(GATE, GATE, coordinator)
    if step.kind in ("merge", "audit"):  # they only read wheels, which the coordinator can
        return Job(f"merge-{step.platform}", "merge", coordinator)
    if step.kind == "gpu":
        return Job(step.name, "gpu", step.runner)
    machine = COORDINATOR if made.platforms[step.platform].cross else step.platform
    if step.kind in ("build", "inspect"):
        own = part(made, step)
        waits = any(part(made, made.steps[name]) != own for name in step.needs)
        stage = "build-backend" if waits else "build"
        return Job(f"build-{step.platform}-{own}", stage, runner(project, machine))
    container = project.catalogue.platforms[machine].container
    stage = f"{step.kind}-in-container" if container else step.kind
    return Job(step.name, stage, runner(project, machine), container)
