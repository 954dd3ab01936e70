"""How a target runs Python: the one place that knows about interpreters and emulators."""

import os
import re
import shlex
import sys
import sysconfig
from pathlib import Path

from packaging import tags

from wheelset.planning.catalogue.targets import Target
from wheelset.shipped.loader import cpu
from wheelset.steps.verify.wheel_set import Wheel
from wheelset.system import files, host
from wheelset.system.architectures import ARCHITECTURES
from wheelset.system.environments import Environment, clean_variables, find_python, other_python

COMPILERS = ("cc", "gcc", "clang")
"""Any of these can build the launch counter."""


class Unavailable(Exception):
    """This machine cannot run something. The message becomes an untested cell's reason."""


class PythonRuntime:
    """A Python of this machine, with one test environment that all targets share."""

    def __init__(self, root: Path, interpreter: str | None) -> None:
        self.root, self.system, self.arch = root, cpu.system(), cpu.architecture()
        self._interpreter = interpreter
        self._environment = Environment(root)

    @property
    def identity(self) -> object:
        """Changes when the environment must be made afresh."""
        program = Path(self._interpreter or sys.executable).resolve()
        return [self.root, program, program.stat().st_mtime]

    @property
    def site(self) -> Path:
        pattern = "Lib" if self.system == "windows" else "lib/py*[0-9t]"
        return next(self.root.glob(pattern)) / "site-packages"

    def create(self) -> None:
        self._environment.create(self._interpreter or sys.executable)

    def install(self, *arguments: str | Path) -> None:
        self._environment.pip("install", *arguments)

    def accepts(self, wheel: Wheel) -> bool:
        """Whether the system is new enough for a wheel of the right Python and architecture."""
        return _fits_this_system(wheel)

    def emulator(self, target: Target) -> list[str]:
        """The argv that goes before a program to run it on a target. Raises `Unavailable`."""
        if target.emulator:
            name = target.emulator[0]
            program = host.which(name) or (host.which("sde") if name == "sde64" else None)
            if program is None:
                raise Unavailable(f"the emulator {name} is not on PATH")
            return [os.path.abspath(program), *target.emulator[1:]]
        if target.qemu is None:
            return []
        if self.system != "linux":
            raise Unavailable("QEMU's user mode runs only on Linux")
        return [qemu(self.arch), "-cpu", target.qemu]

    def obstacle(self, target: Target) -> str | None:
        """Why a target cannot run here, if it cannot."""
        try:
            self.emulator(target)
        except Unavailable as reason:
            return str(reason)
        return None

    @property
    def scripts(self) -> Path:
        return self._environment.scripts

    def python(self) -> list[str]:
        """The command that starts the environment's Python, after the emulator's argv."""
        return [str(self._environment.python)]

    def env(self) -> dict[str, str]:
        """The environment variables of a run."""
        path = os.pathsep.join([str(self.scripts), *os.get_exec_path()])
        return clean_variables() | {"PATH": path, "VIRTUAL_ENV": str(self.root)}

    def shell(self, command: str, project: Path, directory: Path) -> list[str]:
        """How to run a user's command with `{project}` in it. May write into `directory`."""
        if self.system == "windows":
            files.write(directory / "test.bat", batch_script(command, self.path(project)).encode())
            return ["cmd", "/d", "/c", "test.bat"]
        return ["/bin/sh", "-c", posix_script(command, str(project))]

    def path(self, path: Path) -> str:
        """A path of this machine, as the environment's Python spells it."""
        return str(path)


def find(wheel: Wheel, root: Path) -> PythonRuntime | None:
    """This machine's runtime for a wheel; None if that is for another platform.

    The environment will be at `root`. Raises `Unavailable` if the wheel's Python is missing.
    """
    if other_python() and _fits_this_system(wheel):
        return PythonRuntime(root, other_python())
    if wheel.tags.intersection(tags.sys_tags()):
        return PythonRuntime(root, None)
    return PythonRuntime(root, _interpreter(wheel)) if _fits_this_system(wheel) else None


def _fits_this_system(wheel: Wheel) -> bool:
    return not {tag.platform for tag in wheel.tags}.isdisjoint({"any", *tags.platform_tags()})


def _interpreter(wheel: Wheel) -> str:
    """Another Python on PATH that the wheel's tags accept."""
    tag = min(wheel.tags, key=str)
    name = tag.interpreter
    if match := re.fullmatch(r"(cp|pp|py)3(\d+)", name):
        minor = int(match[2])
        flavour = "pypy" if match[1] == "pp" else "python"
        name = f"{flavour}3.{minor}{'t' if tag.abi.endswith('t') else ''}"
        later = range(minor + 1, minor + 8) if tag.abi in ("abi3", "none") else ()
        for found in filter(None, map(find_python, [name, *(f"python3.{n}" for n in later)])):
            return found[0]
    raise Unavailable(f"the wheel is for {tag.interpreter}-{tag.abi}, and {name} is not on PATH")


def qemu(arch: str) -> str:
    program = host.which(f"qemu-{arch}") or host.which(f"qemu-{arch}-static")
    if program is None:
        raise Unavailable(f"qemu-{arch} is not installed; `wheelset setup` installs it")
    return program


def survey() -> object:
    """What decides which wheels and targets this machine can run, found without a process."""
    names = [
        *COMPILERS,
        *(f"qemu-{arch}{kind}" for arch in ARCHITECTURES for kind in ("", "-static")),
        *(f"python3.{minor}{kind}" for minor in range(9, 20) for kind in ("", "t")),
    ]
    programs = filter(None, map(host.which, names))
    return [sys.version, sysconfig.get_platform(), {p: os.stat(p).st_mtime for p in programs}]


def posix_script(command: str, project: str) -> str:
    """A shell command with `{project}` as literal text, whatever quotes it stands in."""

    def fill(match: re.Match[str]) -> str:
        quote = match[0][0] if match[0][0] in "'\"" else ""
        return match[0].replace("{project}", f"{quote}{shlex.quote(project)}{quote}")

    return re.sub(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*"|\{project\}""", fill, command, flags=re.DOTALL)


def batch_script(command: str, project: str) -> str:
    """The same for cmd.exe."""
    text = project.replace("%", "%%")

    def fill(match: re.Match[str]) -> str:
        return match[0].replace("{project}", text if match[0][0] == '"' else f'"{text}"')

    line = re.sub(r'"[^"]*"|\{project\}', fill, command)
    return f"@chcp 65001 >nul\r\n@{line}\r\n"
