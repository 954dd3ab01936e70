"""The compilers that the host builder uses: finding them, and knowing when they change."""

import os
import re
import shlex
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from wheelset.planning import validation
from wheelset.planning.plan import PlatformPlan, Variant
from wheelset.system import files, host, process
from wheelset.system.errors import UsageError
from wheelset.workspace import cross
from wheelset.workspace.state import Workspace

_CXX_SUFFIXES = (".cc", ".cpp", ".cxx", ".c++")
_COMPILER_NAME = re.compile(r"(.+-)?(cc|c\+\+|gcc|g\+\+|clang|clang\+\+)(-[\d.]+)?")


@dataclass(frozen=True)
class Toolchain:
    programs: dict[str, tuple[str, ...]]
    """The command for each of CC, CXX and a GPU backend's tools."""

    def versions(self) -> dict[str, str]:
        return {role: _version(command) for role, command in self.programs.items()}

    def identity(self) -> str:
        """Changes when any program does, even behind a wrapper or under the same version."""
        stats = [os.stat(command[0]) for command in self.programs.values()]
        return files.digest(
            [self.programs, self.versions(), [(s.st_size, s.st_mtime_ns) for s in stats]]
        )

    def refusal(self, flags: tuple[str, ...]) -> str | None:
        """What the C compiler says against a level's flags, if it does not know them."""
        if "CC" not in self.programs:
            return None
        probe = [*self.programs["CC"], *flags, "-x", "c", "-E", os.devnull]
        result = _ask(probe)
        errors = [line for line in result.output.splitlines() if "error" in line]
        return (errors or [result.tail(1)])[0] if result.returncode else None


def unbuildable(workspace: Workspace, platform: PlatformPlan, level: str, refusal: str) -> str:
    """The reason to leave out a level whose flags the compiler refuses. Raises for the baseline."""
    reason = f"the compiler cannot build for {level}: {refusal}"
    if level == workspace.project.catalogue.baseline(platform.arch):
        raise UsageError(reason)
    return reason


def find(workspace: Workspace, platform: PlatformPlan, variant: Variant) -> Toolchain:
    """The programs that a variant's build needs. Raises if one is missing."""
    if platform.cross:
        return _cross(workspace, platform)
    variables = os.environ | variant.options.environment
    programs = {}
    if platform.compiler == "gnu":  # build backends find MSVC by themselves
        programs["CC"] = _compiler("C", variables.get("CC") or "cc")
        if any(path.lower().endswith(_CXX_SUFFIXES) for path in workspace.source.paths):
            programs["CXX"] = _compiler("C++", variables.get("CXX") or "c++")
    for tool in platform.backends[variant.backend].tools if variant.backend else ():
        path = host.which(tool)
        if path is None:
            raise UsageError(
                f"the {variant.backend} backend needs {tool}, which is not on PATH; "
                "`wheelset setup` installs it where it can"
            )
        programs[tool] = (path,)
    return Toolchain(programs)


def _cross(workspace: Workspace, platform: PlatformPlan) -> Toolchain:
    """CC and CXX in the user's environment name compilers for this machine, so they are ignored."""
    from wheelset.steps.building.cross_compile import check

    found = {}
    for role, (name, *arguments) in cross.target(platform.name).commands.items():
        path = host.which(name)
        if path is None:
            raise UsageError(
                f"building for {platform.name} needs {name}, which is not on PATH; "
                + cross.setup_hint(platform.name)
            )
        found[role] = (path, *arguments)
    check(workspace.project, platform)
    return Toolchain({role: found[role] for role in ("CC", "CXX")})


def _compiler(language: str, setting: str) -> tuple[str, ...]:
    name, *arguments = shlex.split(setting)
    if path := host.which(name):
        return (os.path.abspath(path), *arguments)
    installed = sorted(
        {
            path.name
            for folder in os.get_exec_path()
            for path in Path(folder).glob("*")
            if _COMPILER_NAME.fullmatch(path.name)
        }
    )
    if installed:
        raise UsageError(validation.unknown(f"{language} compiler", name, installed))
    raise UsageError(
        f"no {language} compiler: {name} is not on PATH; `wheelset setup` installs one"
    )


def _ask(command: list[str]) -> process.Result:
    variables = os.environ | {"PATH": host.search_path()}
    with tempfile.TemporaryDirectory() as folder:  # zig leaves an object file wherever it runs
        return process.run(command, cwd=Path(folder), env=variables, check=False)


@cache
def _version(command: tuple[str, ...]) -> str:
    lines = _ask([*command, "--version"]).output.splitlines()
    return next((line.strip() for line in lines if re.search(r"\d\.\d", line)), "unknown")
