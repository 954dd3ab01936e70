"""Running wheelset, pip and Python as a user would."""

import os
import platform
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[2]

IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
needs_x86 = pytest.mark.skipif(not IS_X86, reason="needs an x86-64 host")
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
needs_qemu = pytest.mark.skipif(
    not (IS_X86 and shutil.which("qemu-x86_64")), reason="needs qemu-x86_64 on an x86-64 host"
)


def run(*command, code=0, env=None, cwd=None, timeout=1800):
    """Run a command, with `env` added, and check its exit code unless `code` is None."""
    result = subprocess.run(
        [str(word) for word in command],
        env=os.environ | (env or {}),
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert code is None or result.returncode == code, (
        f"exit code {result.returncode}\n{result.stdout}\n{result.stderr}"
    )
    if command[1:3] == ("-m", "wheelset") and result.returncode == 2:
        assert "Traceback" not in result.stderr
    return result


def wheelset(*arguments, **options):
    return run(sys.executable, "-m", "wheelset", *arguments, **options)


def path_without(program):
    """PATH, less each directory that has the program."""
    return os.pathsep.join(d for d in os.get_exec_path() if not shutil.which(program, path=d))


def release(project, *arguments, **options):
    return wheelset("release", project, *arguments, **options)


def merge(project, **options):
    """Build and merge, without the gates. Returns the directory that has the wheels."""
    from wheelset.pipeline.release import prepare

    workspace = prepare(Path(project))
    steps = [s.name for s in workspace.plan.steps.values() if s.kind in ("build", "merge")]
    release(project, *(f"--step={name}" for name in steps), **options)
    return workspace.results.path(steps[-1])


def core_wheel(directory, name="sample"):
    (wheel,) = Path(directory).glob(f"{name.replace('-', '_')}-*.whl")
    return wheel


def pip(python, *arguments, **options):
    return run(sys.executable, "-m", "pip", "--python", python, *arguments, **options)


def install(directory, *arguments):
    """Make a fresh environment, `pip install` into it, and return its Python."""
    venv.create(directory, symlinks=sys.platform != "win32")
    python = Path(directory, "Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    pip(python, "install", *arguments)
    return python
