"""Installing what a release can use: compilers, the compiler cache, emulators and GPU tools."""

import logging
import os
import shlex
from collections.abc import Iterable
from glob import glob

from wheelset import conda, cross, host, process
from wheelset.catalogue.tools import Tool
from wheelset.cross import wine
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
        uses |= {platform.os, platform.builder}
        uses |= {f"cross:{platform.name}"} if platform.cross else set(platform.backends)
    foreign = {p.name: cross.target(p.name) for p in workspace.plan.platforms.values() if p.cross}
    tools = workspace.project.catalogue.tools
    install_tools({name: tool for name, tool in tools.items() if uses.intersection(tool.used_by)})
    for name, target in foreign.items():
        _install_python(name, target)
    if "windows-x86_64" in foreign and _can_run_wine() and not wine.is_ready():
        log.info("setup: making a Wine prefix in %s", wine.prefix())
        wine.create_prefix()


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


def _can_run_wine() -> bool:
    return host.platform() == "linux-x86_64" and bool(host.which("wine"))


def _install_python(platform: str, target: cross.Target) -> None:
    """A Python of another platform: its headers for the build, and itself for the tests."""
    folder = cross.python_folder(platform)
    if not folder.is_dir():
        log.info("setup: fetching Python %s for %s from conda-forge", folder.name, platform)
        # From 3.13 there is also a free-threaded build, which this is not.
        major, minor = folder.name.split(".")
        build = "*_cpython" if int(minor) < 13 else f"*_cp{major}{minor}"
        conda.fetch(target.conda, [f"python {folder.name}.* {build}"], folder)
    log.info("setup: Python for %s: ready", platform)


def _install_from_pypi(name: str, tool: Tool) -> None:
    """For a program that its makers publish as a wheel."""
    log.info("setup: pip install %s", " ".join(tool.packages["pip"]))
    environment = Environment(host.tools_folder() / name)
    environment.create()
    environment.pip("install", *tool.packages["pip"])
    for program in tool.programs:
        for path in environment.root.rglob(program):
            if not (path.is_file() and os.access(path, os.X_OK)):
                continue
            # A script, not a link: compilers find their other parts from their own path.
            launcher = host.tools_folder() / "bin" / program
            launcher.parent.mkdir(exist_ok=True)
            launcher.write_text(f'#!/bin/sh\nexec {shlex.quote(str(path))} "$@"\n')
            launcher.chmod(0o755)
