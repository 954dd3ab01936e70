"""Pythons of other platforms, as `setup` installs them: Linux under QEMU, Windows under Wine."""

import compileall
import os
import re
import shlex
import sys
from pathlib import Path

from packaging import tags

from wheelset.planning.catalogue.targets import Target
from wheelset.steps.verify.runtimes import (
    PythonRuntime,
    Unavailable,
    find,
    qemu,
)
from wheelset.steps.verify.wheel_set import Wheel
from wheelset.system import files, host, process
from wheelset.system.errors import BuildError
from wheelset.workspace import cross, wine

_LINUX_TAG = re.compile(r"(?:many)?linux.*?_(x86_64|aarch64)")


def any_runtime(wheel: Wheel, root: Path) -> PythonRuntime:
    """This machine's own Python for a wheel, or else a foreign one. Raises `Unavailable`."""
    if own := find(wheel, root):
        return own
    tag = min(each.platform for each in wheel.tags)
    here, linux = host.platform(), _LINUX_TAG.fullmatch(tag)
    if linux and here.startswith("linux-") and here != f"linux-{linux[1]}":
        return QemuRuntime(root, f"linux-{linux[1]}", wheel)
    if tag == "win_amd64" and here == "linux-x86_64":
        return WineRuntime(root, "windows-x86_64", wheel)
    raise Unavailable(f"this machine ({here}) cannot run {tag} wheels")


def survey() -> object:
    """What decides which foreign wheels can run."""
    return [{name: cross.installed_pythons(name) for name in cross.targets()}, wine.is_ready()]


class _ForeignRuntime(PythonRuntime):
    def __init__(self, root: Path, platform: str, wheel: Wheel) -> None:
        super().__init__(root, None)
        self._platform = platform
        self.system, _, self.arch = platform.partition("-")
        platforms = [tag.platform for tag in wheel.tags]
        for version in cross.installed_pythons(platform):
            abi = "cp{}{}".format(*version)
            own = tags.cpython_tags(version, [abi], platforms)
            if wheel.tags.intersection([*own, *tags.compatible_tags(version, abi, platforms)]):
                self._version, self._home = version, cross.python_directory(platform, version)
                return
        raise Unavailable(
            f"there is no Python for {min(map(str, wheel.tags))}; {cross.setup_hint(platform)}, "
            "in the version that runs wheelset"
        )

    @property
    def identity(self) -> object:
        return [self.root, self._home, self._home.stat().st_mtime]

    def accepts(self, wheel: Wheel) -> bool:
        return True  # pip decides, in the foreign Python

    def install(self, *arguments: str | Path) -> None:
        try:
            self._pip("install", "--no-compile", *arguments)
        except BuildError as error:
            if "is not a supported wheel on this platform" in str(error):
                raise Unavailable("the wheel needs a newer system than the emulated one") from None
            raise
        if self._version == cross.PYTHON:  # bytecode is the same everywhere, and quicker made here
            compileall.compile_dir(self.site, quiet=2, rx=re.compile("/tests/"))

    def _pip(self, *arguments: str | Path) -> None:
        self._environment.pip(*arguments)


class QemuRuntime(_ForeignRuntime):
    """The environment's `python` is a script that starts QEMU, so child processes work too."""

    def __init__(self, root: Path, platform: str, wheel: Wheel) -> None:
        super().__init__(root, platform, wheel)
        self._qemu, self._sysroot = qemu(self.arch), cross.targets()[platform].sysroot
        self._name = "python{}.{}".format(*self._version)
        if not os.path.isdir(self._sysroot):
            raise Unavailable(f"{self._sysroot} is missing; {cross.setup_hint(platform)}")

    @property
    def identity(self) -> object:
        return [super().identity, self._qemu]

    @property
    def site(self) -> Path:
        return self.root / "lib" / self._name / "site-packages"

    def create(self) -> None:
        files.remove(self.root)
        self.site.mkdir(parents=True)
        home, (python,) = self._home / "bin", self.python()
        settings = f"home = {home}\ninclude-system-site-packages = false\n"
        files.write(self.root / "pyvenv.cfg", settings.encode())
        command = [self._qemu, "-L", self._sysroot, "-0", python, str(home / self._name)]
        files.write(Path(python), f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'.encode())
        Path(python).chmod(0o755)
        for alias in ("python3", self._name):
            Path(python).with_name(alias).symlink_to("python")

    def emulator(self, target: Target) -> list[str]:
        if target.emulator:
            raise Unavailable("a cross-built wheel runs only under QEMU")
        if target.qemu is None:
            raise Unavailable(f"this machine ({host.platform()}) is not {self._platform}")
        return ["/usr/bin/env", f"QEMU_CPU={target.qemu}"]


class WineRuntime(_ForeignRuntime):
    """Wine is no emulator: the code runs on this machine's CPU."""

    def __init__(self, root: Path, platform: str, wheel: Wheel) -> None:
        super().__init__(root, platform, wheel)
        if not wine.is_ready():
            raise Unavailable(f"Wine is not set up; {cross.setup_hint(platform)}")

    @property
    def site(self) -> Path:
        return self.root / "Lib" / "site-packages"

    @property
    def scripts(self) -> Path:
        return self.root / "Scripts"

    def create(self) -> None:
        files.remove(self.root)
        self.root.parent.mkdir(parents=True, exist_ok=True)
        python = self.path(self._home / "python.exe")
        self._run(wine.command(python, "-m", "venv", "--without-pip", self.path(self.root)))

    def _pip(self, *arguments: str | Path) -> None:
        """In the Windows Python, so that pip picks what a user's would."""
        argv = [self.path(each) if isinstance(each, Path) else each for each in arguments]
        self._run([*self.python(), "-m", "pip", "--disable-pip-version-check", "--no-input", *argv])

    def _run(self, command: list[str]) -> None:
        # pip looks for the user's index settings in Windows' places unless it is told.
        process.run(command, env=_pip_config() | self.env())

    def emulator(self, target: Target) -> list[str]:
        if target.qemu:
            raise Unavailable("QEMU's user mode cannot run Windows programs")
        return []

    def python(self) -> list[str]:
        return wine.command(self.path(self.scripts / "python.exe"))

    def env(self) -> dict[str, str]:
        scripts = self.path(self.scripts)
        return wine.variables() | {"WINEPATH": scripts, "VIRTUAL_ENV": self.path(self.root)}

    def shell(self, command: str, project: Path, directory: Path) -> list[str]:
        return wine.command(*super().shell(command, project, directory))

    def path(self, path: Path) -> str:
        return wine.path(path)


def _pip_config() -> dict[str, str]:
    """The most specific of pip's configuration files on this machine."""
    from platformdirs import site_config_path, user_config_path

    directories = [
        Path(sys.prefix),
        user_config_path("pip"),
        Path.home() / ".pip",
        Path("/etc"),
        site_config_path("pip"),
    ]
    found = (path for directory in directories if (path := directory / "pip.conf").is_file())
    return next(({"PIP_CONFIG_FILE": wine.path(path)} for path in found), {})
