"""Installing what a release can use: compilers, the compiler cache, emulators and GPU tools."""

import logging
import os
import re
import shlex
import sys
from collections.abc import Collection, Iterable
from glob import glob

from wheelset.pipeline import pythons, windows_drivers
from wheelset.planning import identifiers
from wheelset.planning.catalogue.tools import Stage, Tool
from wheelset.planning.plan import PlatformPlan
from wheelset.shipped.builder.prepare import script
from wheelset.shipped.loader import cpu
from wheelset.shipped.loader.gpu.api_table import api_of
from wheelset.steps.building import languages
from wheelset.system import conda, host, on_demand, process
from wheelset.system.environments import Environment
from wheelset.system.errors import BuildError, UsageError
from wheelset.workspace import cross, toolkits, wine
from wheelset.workspace.recipe import Recipe
from wheelset.workspace.state import Workspace

log = logging.getLogger(__name__)

_MANAGERS = {
    "apt": ["apt-get", "install", "--yes", "--no-install-recommends"],
    "dnf": ["dnf", "install", "--assumeyes"],
    "brew": ["brew", "install"],
}


def install(
    workspace: Workspace,
    stages: Collection[Stage] = ("build", "verify"),
    makes_sdist: bool = False,
) -> None:
    """Install what these stages of the plan can use and this machine lacks.

    The sdist is made outside any container, and Meson and maturin need their compilers for it.
    """
    made, platforms = workspace.plan, workspace.plan.platforms.values()
    install_tools({name: t for stage in stages for name, t in _tools(workspace, stage).items()})
    systems = [identifiers.system(each.tag) for each in made.ordinary.values()]
    is_contained = all(map(_is_in_container, platforms)) and {*systems} <= {"linux"}
    if makes_sdist or ("build" in stages and not is_contained):
        install_languages(workspace)
    for platform in platforms:
        # cibuildwheel's image may have its own toolkit, so there the build decides.
        if platform.builder == "host" and "build" in stages:
            for variant in platform.variants.values():
                _install_toolkit(Recipe.of(workspace, platform, variant))
        if "verify" in stages and not platform.cross:
            windows_drivers.install(set(map(api_of, platform.backends)))
        if platform.cross:
            _install_python(platform.name, cross.target(platform.name))
        if platform.cross and platform.os == "windows" and _can_run_wine() and not wine.is_ready():
            log.info("setup: making a Wine prefix in %s", wine.prefix())
            wine.create_prefix()
    pythons.fetch_named(workspace)


def install_languages(workspace: Workspace) -> None:
    """Install Rust and Fortran on this machine, if the project needs them."""
    install_tools(languages.needed(workspace))


def _is_in_container(platform: PlatformPlan) -> bool:
    return platform.builder == "cibuildwheel" and platform.os == "linux"


def for_publishing() -> None:
    """Fetch uv now, so that `publish` later needs no index but the one that it uploads to."""
    try:
        on_demand.uv()
    except BuildError as error:
        log.warning("setup: %s", error)


def _tools(workspace: Workspace, stage: Stage) -> dict[str, Tool]:
    """The catalogue's tools that one stage of the plan uses."""
    made, tools = workspace.plan, workspace.project.catalogue.tools
    uses = {use for platform in made.platforms.values() for use in _uses(platform, stage)}
    if any(identifiers.is_emulated(each.tag) for each in made.ordinary.values()):
        uses.add("emulation")
    return {name: t for name, t in tools.items() if stage in t.steps and uses & {*t.used_by}}


def _uses(platform: PlatformPlan, stage: Stage) -> set[str]:
    uses = {"always", platform.builder}
    if stage == "build" and _is_in_container(platform):
        return uses  # the image has the rest
    own = {f"cross:{platform.name}"} if platform.cross else set(map(api_of, platform.backends))
    return uses | own | {platform.os, f"on:{cpu.system()}"}


def _install_toolkit(recipe: Recipe) -> None:
    need = toolkits.needed(recipe)
    if need is None:
        return
    try:
        log.info(
            "setup: %s: ready in %s",
            need.name,
            need.find(toolkits.host_environment(recipe.variant)).root,
        )
    except LookupError as reason:
        if not need.can_be_fetched:
            log.info("setup: %s: install it yourself (%s)", need.name, reason)
            return
        try:
            need.fetch()
        except BuildError as error:  # the release says what it leaves out for want of it
            log.warning("setup: %s: %s", need.name, error)


def install_tools(tools: dict[str, Tool]) -> None:
    missing = {name: tool for name, tool in tools.items() if not _is_present(tool)}
    manager = next((name for name, command in _MANAGERS.items() if host.which(command[0])), "")
    if packages := [
        package for tool in missing.values() for package in tool.packages.get(manager, ())
    ]:
        _install_packages(manager, packages)
    for name, tool in missing.items():
        if tool.packages.keys() & {"pip", "conda"} and not _is_present(tool):
            try:
                _install_privately(name, tool)
            except BuildError as error:  # the release says what it leaves out for want of it
                log.warning("setup: %s: %s", name, error)
    for name, tool in tools.items():
        log.info("setup: %s: %s", name, "ready" if _is_present(tool) else "install it yourself")


def _is_present(tool: Tool) -> bool:
    paths = [host.which(program) or "" for program in tool.programs]
    if not (all(paths) and all(map(glob, tool.files))):
        return False
    if not tool.version:
        return True
    found = re.search(r"\d+(\.\d+)+", process.run([paths[0], "--version"], check=False).output)
    return found is not None and tuple(map(int, found[0].split("."))) >= tool.version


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


def _install_python(platform: str, target: cross.CrossTarget) -> None:
    """A Python of another platform: its headers for the build, and itself for the tests."""
    directory = cross.python_directory(platform)
    if not directory.is_dir():
        log.info("setup: fetching Python %s for %s from conda-forge", directory.name, platform)
        # From 3.13 there is also a free-threaded build, which this is not.
        major, minor = directory.name.split(".")
        build = "*_cpython" if int(minor) < 13 else f"*_cp{major}{minor}"
        conda.fetch(target.conda, [f"python {directory.name}.* {build}"], directory)
    log.info("setup: Python for %s: ready", platform)


def _install_privately(name: str, tool: Tool) -> None:
    """From its makers' wheel or from conda-forge, into wheelset's own directory."""
    directory = host.tools_directory() / name
    if "pip" in tool.packages:
        log.info("setup: pip install %s", " ".join(tool.packages["pip"]))
        environment = Environment(directory)
        environment.create(sys.executable)
        environment.pip("install", *tool.packages["pip"])
    else:
        log.info("setup: fetching %s from conda-forge", " ".join(tool.packages["conda"]))
        conda.fetch(
            conda.subdir(cpu.system(), cpu.architecture()), tool.packages["conda"], directory
        )
    if sys.platform == "win32":  # CMake and CreateProcess find only an .exe, so no script will do
        return
    for program in tool.programs:
        for path in directory.rglob(program):
            if not (path.is_file() and os.access(path, os.X_OK)):
                continue
            # A script, not a link: compilers find their other parts from their own path.
            launcher = host.tools_directory() / "bin" / program
            launcher.parent.mkdir(exist_ok=True)
            script(launcher, f'exec {shlex.quote(str(path))} "$@"')
