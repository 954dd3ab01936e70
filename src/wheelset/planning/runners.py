"""What the machines that verify a release are sure to run. The rest could never be published."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from wheelset.planning import levels
from wheelset.planning.catalogue.platforms import Platform
from wheelset.planning.project import Project
from wheelset.shipped.loader.gpu.api_table import api_of

COORDINATOR = "linux-x86_64"
"""The platform of the jobs that only read wheels, and of the GPU runners."""


def allows_untested(entries: Iterable[str], platform: str, name: str) -> bool:
    """An entry is a name or glob, which holds everywhere unless `PLATFORM/` is before it."""
    return any(fnmatchcase(name, entry.removeprefix(f"{platform}/")) for entry in entries)


def cannot_run_level(project: Project, name: str, runner: Platform, level: str) -> str | None:
    """Why a level of the platform `name` might run nowhere, if it might."""
    catalogue = project.catalogue
    if runner.runs is None or allows_untested(project.config.allow_untested, name, level):
        return None
    best: list[str] = []
    for each in levels.targets(project, catalogue.platforms[name], ()):
        target = catalogue.targets.get(each)
        if target and not target.backend:
            best += [target.level] if target.qemu and target.level else runner.runs
    if any(catalogue.includes(each, level) for each in best if each in catalogue.levels):
        return None
    return "no runner or target is sure to run it; add a target, or name it in `allow-untested`"


def cannot_run_backend(project: Project, name: str, runner: Platform, group: str) -> str | None:
    config, catalogue = project.config, project.catalogue
    if runner.runs is None or allows_untested(config.allow_untested, name, group):
        return None
    if name == COORDINATOR and group in config.ci.gpu_runners:
        return None
    planned = levels.targets(project, catalogue.platforms[name], [group])
    has_target = any(catalogue.targets[t].backend for t in planned if t in catalogue.targets)
    if has_target and api_of(group) in runner.runs:
        return None
    remedy = "`ci.gpu-runners` or " if name == COORDINATOR else ""
    return f"no runner or target can run it; name it in {remedy}`allow-untested`"
