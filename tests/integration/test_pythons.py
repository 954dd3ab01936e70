"""The loader's tests on each Python that it supports."""

import os
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from support.user import REPOSITORY, needs_linux, run

pytestmark = [pytest.mark.slow, pytest.mark.compiler, needs_linux]

_NAME = (
    "import ctypes, os, sys, sysconfig; "
    "assert os.path.exists(sysconfig.get_path('include') + '/Python.h'); "
    "print('%d.%d%s' % (*sys.version_info[:2], 't' * ('t' in sys.abiflags)))"
)


def installed(version):
    """An interpreter from PATH or pyenv that has its headers."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    name = f"python{version}"
    for program in filter(None, [shutil.which(name), *pyenv.glob(f"versions/*/bin/{name}")]):
        if run(program, "-c", _NAME, code=None).stdout.strip() == version:
            return program
    return None


def from_conda_forge(version, folder):
    if not shutil.which("micromamba"):
        pytest.skip(f"needs python{version} on PATH or in pyenv, or micromamba")
    package = "python-freethreading" if version.endswith("t") else "python"
    channel = ["--override-channels", "--channel=conda-forge"]
    run("micromamba", "create", "--yes", "-p", folder, *channel, f"{package}={version.rstrip('t')}")
    return folder / "bin" / "python"


@pytest.mark.parametrize("version", ["3.9", "3.10", "3.11", "3.12", "3.13", "3.14t"])
def test_the_loader(version, tmp_path):
    python = installed(version) or from_conda_forge(version, tmp_path / "python")
    assert run(python, "-c", _NAME).stdout.strip() == version
    if version.endswith("t"):  # the samples do not say that they can do without the GIL
        script = tmp_path / "without-gil"
        script.write_text(f'#!/bin/sh\nexec {shlex.quote(str(python))} -X gil=0 "$@"\n')
        script.chmod(0o755)
        python = script
    command = [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path / 'tests'}"]
    tests = REPOSITORY / "tests" / "integration" / "test_loader.py"
    result = run(*command, tests, env={"TEST_PYTHON": str(python)}, cwd=REPOSITORY)
    print(version, result.stdout.splitlines()[-1])
    assert " passed" in result.stdout
