"""Visual Studio's command-line environment, which Ninja needs and MSBuild does not."""

import json
import os
import sys
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from wheelset.system import process
from wheelset.system.errors import UsageError

_TARGETS = {"x86_64": ("x64", "x86.x64"), "aarch64": ("arm64", "ARM64")}
_DEFAULTS = {
    # CMake would take a MinGW compiler if it met one first.
    "CC": "cl",
    "CXX": "cl",
    # setuptools and nvcc would run vcvarsall.bat again, which can make PATH too long for cmd.exe.
    "DISTUTILS_USE_SDK": "1",
    "NVCC_APPEND_FLAGS": "--use-local-env",
}
_SCRIPT = (
    '@call "%WHEELSET_VCVARS%" %1 >nul && "%WHEELSET_PYTHON%" -I -c '
    '"import json, os; print(json.dumps(dict(os.environ)))"\r\n'
)


def with_ninja(arch: str, environment: Mapping[str, str]) -> dict[str, str]:
    """The environment in which CMake builds with Ninja and MSVC, unless it names a generator."""
    if "CMAKE_GENERATOR" in environment:
        return dict(environment)
    if not (variables := _vcvars(arch)):
        raise UsageError("a GPU backend for Windows needs Visual Studio's C++ tools; install them")
    added = [each for each in os.get_exec_path(variables) if each not in os.get_exec_path()]
    path = os.pathsep.join([*added, environment["PATH"]])
    return {**_DEFAULTS, **environment, **variables, "PATH": path, "CMAKE_GENERATOR": "Ninja"}


def runtime_directories(arch: str) -> list[str]:
    """Where the compiler's own msvcp140.dll and OpenMP are. PATH often has older ones, Java's."""
    root = _vcvars(arch).get("VCTOOLSREDISTDIR") or os.environ.get("VCTOOLSREDISTDIR")
    return sorted(map(str, Path(root, _TARGETS[arch][0]).glob("Microsoft.VC*"))) if root else []


@cache
def _vcvars(arch: str) -> dict[str, str]:
    """The variables that `vcvarsall.bat` changes. Empty where there is no Visual Studio."""
    target, component = _TARGETS[arch]
    programs = Path(os.environ.get("PROGRAMFILES(X86)", ""))
    vswhere = programs / "Microsoft Visual Studio" / "Installer" / "vswhere.exe"
    if not vswhere.is_file():
        return {}
    question = ["-latest", "-utf8", "-products", "*", "-property", "installationPath"]
    question += ["-requires", f"Microsoft.VisualStudio.Component.VC.Tools.{component}"]
    if not (home := process.run([vswhere, *question], stderr=False).output.strip()):
        return {}
    given = os.environ | {
        "WHEELSET_VCVARS": str(Path(home, "VC", "Auxiliary", "Build", "vcvarsall.bat")),
        "WHEELSET_PYTHON": sys.executable,
    }
    with tempfile.TemporaryDirectory() as directory:
        script = Path(directory, "environment.bat")
        script.write_bytes(_SCRIPT.encode())
        # The output holds every secret of the job.
        said = process.run([script, target], env=given, stderr=False, logged=False).output
    return {name: value for name, value in json.loads(said).items() if given.get(name) != value}
