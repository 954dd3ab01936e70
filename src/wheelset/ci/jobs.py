"""The plan, divided into the workflow's jobs. Nothing here depends on this machine."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from wheelset.ci.sessions import part
from wheelset.planning import plan
from wheelset.planning.catalogue.platforms import Container
from wheelset.planning.project import Project
from wheelset.steps.building.cibuildwheel import selection
from wheelset.system.errors import UsageError

HUB = "linux-x86_64"
"""The platform of the jobs that only read wheels, which any system can do."""


@dataclass(frozen=True)
class Place:
    """Where one platform is built and verified."""

    platform: str
    runner: str
    parts: list[str]
    """Its build jobs: `cpu`, and each backend."""
    container: Container | None


@dataclass(frozen=True)
class Jobs:
    hub: str
    places: list[Place]
    gpu_runners: dict[str, str]
    closing: list[str]
    """The steps of the gate's job."""
    left_out: dict[str, str]


def divide(project: Project) -> Jobs:
    ci, entries = project.config.ci, project.catalogue.platforms
    is_portable = ci.builder == "cibuildwheel"
    names = list(ci.platforms or (entries if is_portable else [HUB]))
    left_out = _unselected(project, names) if is_portable else {}
    names = [name for name in names if name not in left_out]
    if not names:
        raise UsageError(selection.nothing_for(*left_out))
    made = plan.make(project, HUB, names, ci.builder)
    for name in (*names, *made.backends):
        if not re.fullmatch(r"[a-z0-9][a-z0-9_.-]*", name):
            raise UsageError(f"{name!r} cannot name a job; use lower-case letters, digits and '-'")
    if strays := ci.gpu_runners.keys() - {each.group for each in made.backends.values()}:
        raise UsageError(f"tool.wheelset.ci.gpu-runners: no platform builds {min(strays)!r}")

    def place(name: str) -> Place:
        builds = [s for s in made.steps.values() if s.kind == "build" and s.platform == name]
        machine = name if is_portable else HUB
        parts = list(dict.fromkeys(part(made, step) for step in builds))
        return Place(name, _runner(project, machine), parts, entries[machine].container)

    closing = [s.name for s in made.steps.values() if not s.platform and s.kind != "sdist"]
    return Jobs(_runner(project, HUB), list(map(place, names)), ci.gpu_runners, closing, left_out)


def _runner(project: Project, platform: str) -> str:
    runner = project.catalogue.platforms[platform].runner
    if not runner:
        raise UsageError(
            f"tool.wheelset.catalogue.platforms.{platform}: the workflow needs `runner`"
        )
    return runner


def _unselected(project: Project, names: list[str]) -> dict[str, str]:
    def is_selected(platform: plan.PlatformPlan) -> bool:
        return bool(selection.identifiers(project, platform, with_variables=False))

    platforms = plan.make(project, HUB, names, "cibuildwheel").platforms
    with ThreadPoolExecutor() as pool:
        selected = dict(zip(platforms, pool.map(is_selected, platforms.values()), strict=True))
    return {name: selection.nothing_for(name) for name in names if not selected[name]}
