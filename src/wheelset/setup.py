"""Installing what a release can use: compilers, the compiler cache, emulators and GPU tools."""

import logging
import os
import shlex
from collections.abc import Iterable
from glob import glob

from wheelset import host, process
from wheelset.catalogue.tools import Tool
from wheelset.environments import Environment
from wheelset.errors import UsageError
from wheelset.workspace import Workspace

log = logging.getLogger(__name__)

_MANAGERS = {
    "apt": ["apt-get", "install", "--yes", "--no-install-recommends"],
    "dnf": ["dnf", "install", "--assumeyes"],
    "brew": ["brew", "install"],
}


def install(workspace: Workspace) -> None:
    """Install what the plan can use and this machine lacks."""
    uses = {"always"}
    for platform in workspace.plan.platforms.values():
        uses |= {platform.os, platform.builder, *platform.backends}
        if platform.cross:
            uses.add(f"cross:{platform.name}")
    tools = workspace.project.catalogue.tools
    install_tools({name: tool for name, tool in tools.items() if uses.intersection(tool.used_by)})


def install_tools(tools: dict[str, Tool]) -> None:
    missing = {name: tool for name, tool in tools.items() if not _is_present(tool)}
    manager = next((name for name, command in _MANAGERS.items() if host.which(command[0])), "")
    if packages := [
        package for tool in missing.values() for package in tool.packages.get(manager, ())
    ]:
        _install_packages(manager, packages)
    for name, tool in missing.items():
        if "pip" in tool.packages and not _is_present(tool):
            _install_from_pypi(name, tool)
    for name, tool in tools.items():
        log.info("setup: %s: %s", name, "ready" if _is_present(tool) else "install it yourself")


def _is_present(tool: Tool) -> bool:
    return all(map(host.which, tool.programs)) and all(map(glob, tool.files))


def _install_packages(manager: str, packages: Iterable[str]) -> None:
    command = [*_MANAGERS[manager], *dict.fromkeys(packages)]
    prefix = ["env", "DEBIAN_FRONTEND=noninteractive"]
    if manager != "brew" and os.geteuid() != 0:
        if not host.which("sudo"):
            raise UsageError(f"run this as root, then try again: {' '.join(command)}")
        prefix.insert(0, "sudo")
    log.info("setup: %s", " ".join(command))
    if manager == "apt":
        process.run([*prefix, "apt-get", "update"], check=False)  # one dead source must not stop us
    process.run([*prefix, *command])


def _install_from_pypi(name: str, tool: Tool) -> None:
    """For a program that its makers publish as a wheel."""
    log.info("setup: pip install %s", " ".join(tool.packages["pip"]))
    environment = Environment(host.tools_folder() / name)
    environment.create()
    environment.pip("install", *tool.packages["pip"])
    for program in tool.programs:
        for path in environment.root.rglob(f"bin/{program}"):
            # A script, not a link: compilers find their other parts from their own path.
            launcher = host.tools_folder() / "bin" / program
            launcher.parent.mkdir(exist_ok=True)
            launcher.write_text(f'#!/bin/sh\nexec {shlex.quote(str(path))} "$@"\n')
            launcher.chmod(0o755)
