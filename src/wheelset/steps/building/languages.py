"""Finding out whether a project needs a Rust or Fortran compiler that is not installed."""

import logging
import shlex

from wheelset.planning.catalogue.tools import Tool
from wheelset.steps.building import backend, dependency, options, rust
from wheelset.system import files, host
from wheelset.system.environments import clean_variables
from wheelset.system.errors import WheelsetError
from wheelset.workspace.recipe import Buildable
from wheelset.workspace.state import Workspace

log = logging.getLogger(__name__)

_SUFFIXES = {"rust": (".rs",), "fortran": (".f", ".for", ".f77", ".f90", ".f95", ".f03", ".f08")}
# manylinux2014 has yum, later manylinux images have dnf, and musllinux has apk.
_IMAGE_INSTALLERS = (("yum install -y", "dnf"), ("dnf install -y", "dnf"), ("apk add", "apk"))


def _possible(workspace: Workspace) -> dict[str, Tool]:
    """The compilers that the project has source files for. The build may not use those files."""
    paths = [path.lower() for path in workspace.source.paths]
    return {
        name: workspace.project.catalogue.tools[name]
        for name, suffixes in _SUFFIXES.items()
        if _is_certain(workspace, name) or any(path.endswith(suffixes) for path in paths)
    }


def _is_certain(workspace: Workspace, language: str) -> bool:
    return language == "rust" and rust.is_required(Buildable.of(workspace.project))


def needed(workspace: Workspace) -> dict[str, Tool]:
    """The compilers to have on this machine. In doubt, the build is tried without them."""
    possible = _possible(workspace)
    doubtful = [
        name
        for name, tool in possible.items()
        if not _is_certain(workspace, name) and not all(map(host.which, tool.programs))
    ]
    if doubtful and _builds(workspace, doubtful):
        return {name: tool for name, tool in possible.items() if name not in doubtful}
    return possible


def _builds(workspace: Workspace, without: list[str]) -> bool:
    project, source, work = Buildable.of(workspace.project), workspace.source, workspace.work
    config = workspace.project.config
    scratch = work.scratch("languages")
    passed = scratch / files.digest([source.build_digest, config, without])
    if passed.exists():
        return True
    log.info("setup: trying whether the project builds without %s", " or ".join(without))
    try:
        with backend.fresh(
            project, source, work, None, dependency.pins_here(workspace.project)
        ) as builder:
            env = clean_variables() | {"PATH": builder.search_path, **config.environment}
            settings = options.settings(project, config, str(builder.build_directory))
            builder.build("wheel", files.empty_directory(scratch), env, settings)
    except WheelsetError as error:
        log.debug("%s", error)
        return False
    passed.touch()
    return True


def for_containers(workspace: Workspace) -> str:
    """A shell command that gives a build container the compilers that it lacks; may be empty.

    The container is thrown away, so it gets every compiler that the project may need. If none can
    be installed, the build says whether it was needed.
    """
    commands = []
    for tool in _possible(workspace).values():
        attempts = [f"command -v {shlex.quote(program)}" for program in tool.programs[:1]]
        attempts += [
            f"{installer} {shlex.join(tool.packages[manager])}"
            for installer, manager in _IMAGE_INSTALLERS
            if manager in tool.packages
        ]
        commands.append(" || ".join([*attempts, "true"]))
    return "; ".join(commands)
