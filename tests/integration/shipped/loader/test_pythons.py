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
# The samples must say that they need no GIL. Then a loader that turned it on would be heard.
_WITHOUT_GIL = """
#ifdef NAME
#include <Python.h>
static PyModuleDef_Slot without_gil[] = {{Py_mod_gil, Py_MOD_GIL_NOT_USED}, {0}};
#define PyModuleDef_Init(module) ((module)->m_slots = without_gil, PyModuleDef_Init(module))
#endif
"""


def installed(version):
    """An interpreter from PATH or pyenv that has its headers."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    name = f"python{version}"
    for program in filter(None, [shutil.which(name), *pyenv.glob(f"versions/*/bin/{name}")]):
        if run(program, "-c", _NAME, code=None).stdout.strip() == version:
            return program
    return None


def from_conda_forge(version, directory):
    if not shutil.which("micromamba"):
        pytest.skip(f"needs python{version} on PATH or in pyenv, or micromamba")
    package = "python-freethreading" if version.endswith("t") else "python"
    wanted = f"{package}={version.rstrip('t')}"
    if version == "newest":
        wanted = "python>=3.15.0a0"  # the solver takes the highest, pre-releases included
    channel = ["--override-channels", "--channel=conda-forge"]
    run("micromamba", "create", "--yes", "-p", directory, *channel, wanted)
    return directory / "bin" / "python"


@pytest.mark.parametrize("version", ["3.9", "3.10", "3.11", "3.12", "3.13", "3.14t", "newest"])
def test_the_loader(version, tmp_path):
    found = installed(version) or from_conda_forge(version, tmp_path / "python")
    # A version manager's shim is a script, which QEMU cannot run.
    python = run(found, "-c", "import sys; print(sys.executable)").stdout.strip()
    found = run(python, "-c", _NAME).stdout.strip()
    assert version in (found, "newest")
    env = {"TEST_PYTHON": str(python)}
    if found.endswith("t"):
        (tmp_path / "without_gil.h").write_text(_WITHOUT_GIL)
        env["CC"] = shlex.join(["cc", "-include", str(tmp_path / "without_gil.h")])
    command = [sys.executable, "-m", "pytest", "-q", f"--basetemp={tmp_path / 'tests'}"]
    tests = REPOSITORY / "tests/integration/shipped/loader/test_loader.py"
    result = run(*command, tests, env=env, cwd=REPOSITORY)
    print(found, result.stdout.splitlines()[-1])
    assert " passed" in result.stdout
