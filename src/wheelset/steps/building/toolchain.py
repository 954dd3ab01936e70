"""The compilers that the host builder uses: finding them, and knowing when they change."""

import os
import re
import shlex
import shutil
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from wheelset.planning import validation
from wheelset.planning.plan import PlatformPlan
from wheelset.shipped.builder import prepare
from wheelset.steps.building import cross_compile, rust
from wheelset.system import files, host
from wheelset.system.errors import UsageError
from wheelset.workspace import cross, toolkits
from wheelset.workspace.recipe import Buildable, Recipe

_CXX_SUFFIXES = (".cc", ".cpp", ".cxx", ".c++", ".cu")
_COMPILER_NAME = re.compile(r"(.+-)?(cc|c\+\+|gcc|g\+\+|clang|clang\+\+)(-[\d.]+)?")


@dataclass(frozen=True)
class Toolchain:
    programs: dict[str, tuple[str, ...]]
    """The command for each of CC, CXX and a GPU backend's tools."""
    environment: dict[str, str] = field(default_factory=dict)
    """What points a build at the GPU toolkit."""
    directories: tuple[str, ...] = ()
    """What goes first on PATH."""

    def versions(self) -> dict[str, str]:
        return {role: _version(command) for role, command in self.programs.items()}

    def identity(self) -> str:
        """Changes when any program does, even behind a wrapper or under the same version."""
        states = [
            (s.st_size, s.st_mtime_ns) for s in (os.stat(c[0]) for c in self.programs.values())
        ]
        return files.digest([self.programs, self.environment, self.versions(), states])


def unbuildable(recipe: Recipe, error: str) -> str:
    """The reason to leave out a level whose flags the compiler refuses. Raises if it must ship."""
    reason = f"the compiler cannot build for {recipe.variant.level}: {error}"
    if recipe.variant.level == recipe.baseline.level or recipe.is_named:
        raise UsageError(reason)
    return reason


def find(recipe: Recipe) -> Toolchain:
    """The programs that a variant's build needs. Raises if one is missing."""
    platform, backend = recipe.platform, recipe.backend
    if platform.cross:
        return _cross(recipe.project, platform)
    environment = toolkits.host_environment(recipe.variant)
    programs = {}
    if platform.compiler != "msvc":  # build backends find MSVC by themselves
        programs["CC"] = _compiler("C", environment.get("CC") or "cc")
        if any(path.lower().endswith(_CXX_SUFFIXES) for path in recipe.source.paths):
            programs["CXX"] = _compiler("C++", environment.get("CXX") or "c++")
    if rust.is_required(recipe.project):
        rustc = shutil.which(environment.get("RUSTC") or "rustc", path=environment["PATH"])
        if rustc is None:
            raise UsageError(
                "no Rust compiler: rustc is not on PATH; `wheelset setup` installs one"
            )
        programs["RUSTC"] = (rustc,)
    if not backend:
        return Toolchain(programs)

    toolchain = Toolchain(programs)
    if need := toolkits.needed(recipe):
        toolchain = _with_toolkit(
            programs, need, backend.group, backend.requires.architectures, environment
        )
    for tool in backend.tools:
        path = shutil.which(
            tool, path=os.pathsep.join([*toolchain.directories, host.search_path()])
        )
        if path is None:
            raise UsageError(
                f"the {backend.group} backend needs {tool}, which is not on PATH; "
                "`wheelset setup` installs it where it can"
            )
        programs[tool] = (path,)
    return toolchain


def _with_toolkit(
    programs: dict[str, tuple[str, ...]],
    need: toolkits.Need,
    backend: str,
    architectures: tuple[str, ...],
    environment: dict[str, str],
) -> Toolchain:
    try:
        root, program = need.find(environment)
    except LookupError as reason:
        libraries = f" with {', '.join(need.libraries)}" if need.libraries else ""
        remedy = "`wheelset setup` fetches it" if need.can_be_fetched else "install it"
        raise UsageError(
            f"the {backend} backend needs the {need.name} toolkit{libraries}, "
            f"but {reason}; {remedy}"
        ) from None
    settings = need.environment(str(root), str(program))
    if program is None:
        return Toolchain(programs, settings)
    if unknown := prepare.unknown_architectures(
        str(program), architectures, environment | settings
    ):
        raise UsageError(
            f"{program} cannot build {', '.join(unknown)}; use another version of it, or set "
            f"`requires.architectures` in [tool.wheelset.backends.{backend}]"
        )
    if program.stem == "nvcc" and "CXX" in programs and "CUDAHOSTCXX" not in environment:
        settings["CUDAHOSTCXX"] = programs["CXX"][0]  # ccache would not know it behind our wrapper
    # /usr/bin must not get ahead of the user's own directories.
    is_first = shutil.which(program.name, path=environment["PATH"]) == str(program)
    return Toolchain(programs, settings, () if is_first else (str(program.parent),))


def _cross(project: Buildable, platform: PlatformPlan) -> Toolchain:
    """CC and CXX in the user's environment name compilers for this machine, so they are ignored."""
    found = {}
    for role, (name, *arguments) in cross.target(platform.name).commands.items():
        path = host.which(name)
        if path is None:
            raise UsageError(
                f"building for {platform.name} needs {name}, which is not on PATH; "
                + cross.setup_hint(platform.name)
            )
        found[role] = (path, *arguments)
    cross_compile.check(project, platform)
    return Toolchain({role: found[role] for role in ("CC", "CXX")})


def _compiler(language: str, setting: str) -> tuple[str, ...]:
    try:
        name, *arguments = shlex.split(setting)
    except ValueError as error:
        raise UsageError(f"the {language} compiler, {setting!r}, is no command: {error}") from None
    if path := host.which(name):
        return (os.path.abspath(path), *arguments)
    installed = sorted(
        {
            path.name
            for directory in os.get_exec_path()
            for path in Path(directory).glob("*")
            if _COMPILER_NAME.fullmatch(path.name)
        }
    )
    if installed:
        raise UsageError(validation.unknown(f"{language} compiler", name, installed))
    raise UsageError(
        f"no {language} compiler: {name} is not on PATH; `wheelset setup` installs one"
    )


@cache
def _version(command: tuple[str, ...]) -> str:
    return prepare.version(command, os.environ | {"PATH": host.search_path()})
