"""Virtual environments, filled by pip with the user's own index settings."""

import os
import platform
import re
import sys
import sysconfig
import venv
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from packaging.specifiers import SpecifierSet

from wheelset.system import files, host, process

_FOREIGN = ("PYTHONHOME", "PYTHONPATH", "PYTHONSTARTUP", "VIRTUAL_ENV", "__PYVENV_LAUNCHER__")
# What describes only a terminal, a login or one step of a CI job.
_NOISE = re.compile(
    r"_|(OLD)?PWD|SHLVL|PS\d|PROMPT_COMMAND|WINDOW(ID|PATH)|STY|TMUX(_PANE)?|COLOR(TERM|FGBG)"
    r"|I?TERM(INAL)?(_(PROGRAM|SESSION|PROFILE|EMULATOR)\w*)?|GPG_TTY|SSH_(CLIENT|CONNECTION|TTY)"
    r"|(XDG_SESSION|GNOME_TERMINAL|VSCODE|KITTY|KONSOLE|WEZTERM|STARSHIP|DIRENV|ATUIN)_\w+"
    r"|WT_(SESSION|PROFILE_ID)|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|SUDO_COMMAND"
    r"|VIRTUAL_ENV(_PROMPT)?|UV|UV_RUN_\w+|PYENV_DIR|NOX_CURRENT_SESSION"
    r"|PYTEST_(CURRENT_TEST|VERSION|XDIST_\w+)|GITHUB_(ACTION(_\w+)?|ENV|OUTPUT|PATH|STATE|STEP_SUMMARY)"
)
# These steer wheelset and the Python that runs it.
_OWN = re.compile(r"WHEELSET_\w+|PYTHON(UNBUFFERED|DONTWRITEBYTECODE)")

_default_python = ContextVar("python", default=sys.executable)


@dataclass(frozen=True)
class Environment:
    root: Path

    @property
    def scripts(self) -> Path:
        return self.root / ("Scripts" if sys.platform == "win32" else "bin")

    @property
    def python(self) -> Path:
        return self.scripts / ("python.exe" if sys.platform == "win32" else "python")

    def create(self, interpreter: str | None = None) -> None:
        """Make it afresh and empty, by default for the Python that `building_for` names."""
        files.remove(self.root)
        interpreter = interpreter or _default_python.get()
        if interpreter == sys.executable:
            venv.create(self.root, symlinks=sys.platform != "win32")
            return
        options = [] if _needs_own_pip(interpreter) else ["--without-pip"]
        # uv puts links on PATH. An environment made through one would look for Python beside it.
        real = os.path.realpath(interpreter)
        process.run([real, "-m", "venv", *options, self.root], env=clean_variables())

    def pip(self, *arguments: str | Path, variables: Mapping[str, str] = {}) -> process.Result:
        """Run wheelset's own pip on this environment, unless its Python is too old for that."""
        command: Sequence[str | Path] = [sys.executable, "-m", "pip", "--python", self.python]
        env = {**clean_variables(), **variables}
        if self.python.with_stem("pip").exists():
            command = [self.python, "-m", "pip"]
            env.pop("PYTHONDONTWRITEBYTECODE", None)  # pip starts three times as fast once compiled
        quiet = ["--disable-pip-version-check", "--no-input"]
        # pip would take what follows a `;` in a wheel's path for a marker.
        words = [
            a.absolute().as_uri() if isinstance(a, Path) and a.suffix == ".whl" else a
            for a in arguments
        ]
        return process.run([*command, *quiet, *words], env=env)


@contextmanager
def building_for(interpreter: str | None) -> Iterator[None]:
    """Make new environments for this Python, in place of the one that runs wheelset."""
    token = _default_python.set(interpreter or sys.executable)
    try:
        yield
    finally:
        _default_python.reset(token)


def other_python() -> str | None:
    """The Python that `building_for` names, unless that is wheelset's own."""
    return None if _default_python.get() == sys.executable else _default_python.get()


def python_version() -> str:
    """The full version of the Python that `building_for` names."""
    if not (python := other_python()):
        return platform.python_version()
    command = [python, "-Ic", "import platform; print(platform.python_version())"]
    return process.run(command, env=clean_variables(), stderr=False).output.strip()


def find_python(program: str) -> tuple[str, str] | None:
    """The executable behind a program, and its version, such as `3.14t`.

    A version manager's shim exists whether or not that version is enabled, so it must be asked.
    """
    path = host.which(program)
    if path is None:
        return None
    script = (
        "import sys, sysconfig; t = 't' * bool(sysconfig.get_config_var('Py_GIL_DISABLED'));"
        "print('%d.%d%s' % (*sys.version_info[:2], t), sys.executable)"
    )
    command = [path, "-I", "-X", "utf8", "-c", script]
    answer = process.run(command, env=clean_variables(), check=False, stderr=False)
    version, _, executable = answer.output.strip().partition(" ")
    return None if answer.returncode or not executable else (executable, version)


def clean_variables() -> dict[str, str]:
    """This process's variables, less those that would leak into another Python."""
    return {key: value for key, value in os.environ.items() if key not in _FOREIGN}


def without_noise(environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    """The environment variables that a cached step depends on. Any script may read any variable."""
    found = {name: value for name, value in environment.items() if not _NOISE.fullmatch(name)}
    # Activating wheelset's own environment, or not, makes no difference.
    path, own = os.get_exec_path(environment), sysconfig.get_path("scripts")
    return found | {"PATH": os.pathsep.join(each for each in path if each != own)}


def build_variables() -> dict[str, str]:
    """What a build inherits. It gets no variable that its cache key leaves out."""
    return {k: v for k, v in without_noise(clean_variables()).items() if not _OWN.fullmatch(k)}


@cache
def _needs_own_pip(interpreter: str) -> bool:
    from importlib.metadata import metadata

    found = find_python(interpreter)
    supported = SpecifierSet(metadata("pip")["Requires-Python"])
    return found is not None and f"{found[1].rstrip('t')}.99" not in supported
