"""wheelset itself in a Windows Python, on wheels from PyPI that MSVC built."""

import json
import shutil
import subprocess
import sys
import tomllib

import pytest
from cibuildwheel.util import resources

from support import user
from wheelset.ci.noxfile import NOXFILE
from wheelset.formats import release_json, wheels
from wheelset.system import files, on_demand
from wheelset.workspace import cross, wine

pytestmark = [
    *(pytest.mark.slow, pytest.mark.emulator, user.needs_linux, user.needs_x86),
    pytest.mark.skipif(not wine.is_ready(), reason=cross.setup_hint("windows-x86_64")),
]

CHECK = """\
import kiwisolver
def check():
    x, solver = kiwisolver.Variable("x"), kiwisolver.Solver()
    solver.addConstraint(x * 3 == 7.5)
    solver.updateVariables()
    return {"x": [x.value()]}
"""
VCVARS = """\
@echo A banner
@set "PATH=C:\\compiler\\%1;%PATH%"
@set "VCToolsRedistDir=%~dp0redist"
"""
# Its backend stands in for MSVC: it packs the DLL that the flags in CL call for.
PROJECT = {
    "noxfile.py": NOXFILE,
    "pyproject.toml": """\
build-system = { requires = [], build-backend = "backend", backend-path = ["."] }
project = { name = "sample", version = "1.0" }
tool.wheelset = { cpu = ["x86-64-v3"], sdist = false, ci.platforms = ["windows-x86_64"] }
[tool.cibuildwheel]
dependency-versions = "latest"
before-build = "echo its own command"
""",
    "backend.py": """\
import os, zipfile
def build_wheel(out, *_):
    name = "sample-1.0-py3-none-win_amd64.whl"
    with zipfile.ZipFile(os.path.join(out, name), "w") as wheel:
        wheel.write("2.bin" if "/arch:AVX2" in os.environ["CL"] else "1.bin", "sample/kernel.dll")
        opening = "import ctypes; ctypes.CDLL(f'{__path__[0]}/kernel.dll', winmode=0)"
        wheel.writestr("sample/__init__.py", opening)
        info = "sample-1.0.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\\nName: sample\\nVersion: 1.0")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\\nTag: py3-none-win_amd64")
        wheel.writestr(f"{info}/RECORD", "")
    return name
""",
    "kernel.c": "int helper(void); int kernel(void) { return helper() + N; }",
    "helper.c": "int helper(void) { return 1; }",
    # Wine's own `where` prints nothing.
    "where.c": """\
#include <stdio.h>
#include <windows.h>
int main(int count, char **words) {
    char path[999];
    return !SearchPathA(getenv("PATH"), words[1], ".exe", 999, path, 0) || puts(path) < 0;
}""",
}
VIRTUALENV = """\
import glob, os, subprocess, sys
python, home = sys.argv[-2:]
subprocess.check_call([python, "-m", "venv", "--without-pip", home])
(pip,) = glob.glob(os.environ["PIP_FIND_LINKS"] + "/pip-*.whl")
command = [home + "/Scripts/python.exe", "-m", "pip", "install", "--ignore-installed", "pip"]
subprocess.check_call(command, env=os.environ | {"PYTHONPATH": pip})
"""


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Runs a Windows Python that has this wheelset, and returns its output."""
    original = cross.python_directory("windows-x86_64")
    home = shutil.copytree(original, tmp_path_factory.mktemp("wine") / "python")
    site = home / "Lib/site-packages"
    target = ["--python-platform=windows", f"--python-version={original.name}", f"--target={site}"]
    needs = ["--only-binary=:all:", "-r", user.REPOSITORY / "pyproject.toml"]
    user.run(on_demand.uv(), "pip", "install", f"--python={sys.executable}", *target, *needs)
    (site / "wheelset.pth").write_text(wine.path(user.REPOSITORY / "src"))

    def run(*arguments, cwd=None, env=None):
        command = wine.command(home / "python.exe", *arguments)
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        result = subprocess.run(command, env=wine.variables() | (env or {}), cwd=cwd, **options)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run


def test_merge_audit_and_verify(python, tmp_path):
    download = ["download", "--no-deps", "--only-binary=:all:", "--platform=win_amd64"]
    user.run(sys.executable, "-m", "pip", *download, f"--dest={tmp_path}", "kiwisolver==1.5.1")
    baseline = user.core_wheel(tmp_path, "kiwisolver")
    # A second level, which differs in one message.
    members = wheels.unpack(baseline, tmp_path / "unpacked")
    (module,) = (path for name, path in members.items() if name.endswith(".pyd"))
    module.write_bytes(module.read_bytes().replace(b"Expected object", b"Expected OBJECT"))
    (tmp_path / "v2").mkdir()
    wheels.pack(tmp_path / "v2" / baseline.name, members)
    (tmp_path / "check.py").write_text(CHECK)

    def wheelset(*arguments):
        return python("-m", "wheelset", *arguments, cwd=tmp_path)

    wheelset("merge", f"x86-64={baseline.name}", f"v2=v2/{baseline.name}", "--output-dir=dist")
    merged = f"dist/{baseline.name}"
    assert json.loads(wheelset("audit", "--json", merged))["verdict"] == "pass"
    wheelset("verify", merged, "--check=check.py", "--output=results.json")
    (verdict,) = json.loads((tmp_path / "results.json").read_text())["wheels"]
    passed = {cell["variant"] for cell in verdict["cells"] if cell["status"] == "passed"}
    assert passed == {"x86-64", "x86-64-v2"}


def test_visual_studios_environment_is_read_from_its_own_script(python, tmp_path):
    """Both programs are stand-ins, with the interface that Microsoft documents."""
    programs = tmp_path / "Program Files (x86)"
    build = programs / "Studio/VC/Auxiliary/Build"
    installer = programs / "Microsoft Visual Studio/Installer"
    for directory in (build / "redist/x64/Microsoft.VC143.CRT", installer):
        directory.mkdir(parents=True)
    (build / "vcvarsall.bat").write_text(VCVARS, newline="\r\n")
    answer = json.dumps(wine.path(programs / "Studio"))
    (tmp_path / "a.c").write_text(f"#include <stdio.h>\nint main(void) {{ puts({answer}); }}")
    compiler = cross.target("windows-x86_64").commands["CC"]
    user.run(*compiler, tmp_path / "a.c", "-o", installer / "vswhere.exe")
    code = f"""\
import json, os
from wheelset.workspace import msvc
os.environ["ProgramFiles(x86)"] = {wine.path(programs)!r}
print(json.dumps([msvc.with_ninja("x86_64", os.environ), msvc.runtime_directories("x86_64")]))"""
    variables, runtimes = json.loads(python("-c", code))
    assert variables["PATH"].startswith("C:\\compiler\\x64;")
    assert (variables["CMAKE_GENERATOR"], variables["DISTUTILS_USE_SDK"]) == ("Ninja", "1")
    assert runtimes == [wine.path(build / "redist/x64/Microsoft.VC143.CRT")]


def fill_cibuildwheels_cache(cache):
    """With stand-ins for its downloads. Returns the identifier that it can then build."""
    identifier = "cp{}{}-win_amd64".format(*cross.PYTHON)
    pythons = resources.read_python_configs("windows")
    (version,) = (each["version"] for each in pythons if each["identifier"] == identifier)
    home = cache / f"nuget-cpython/python.{version}/tools"
    shutil.copytree(cross.python_directory("windows-x86_64"), home)
    virtualenv = tomllib.loads(resources.VIRTUALENV.read_text())["default"]["version"]
    (cache / f"virtualenv-{virtualenv}.pyz").write_text(VIRTUALENV)
    return identifier


def test_the_workflows_windows_jobs_with_the_real_cibuildwheel(python, tmp_path):
    project, tools, cache = (tmp_path / name for name in ("project", "tools", "cache"))
    for name, text in PROJECT.items():
        files.write(project / name, text.encode())
    with (project / "pyproject.toml").open("a") as file:
        file.write(f'build = "{fill_cibuildwheels_cache(cache)}"')
    download = ["download", "--only-binary=:all:", "--platform=win_amd64", f"--dest={tools}"]
    user.run(sys.executable, "-m", "pip", *download, "build[virtualenv]", "colorama", "delvewheel")
    user.run(sys.executable, "-m", "pip", *download, "pip")
    for arguments in (
        ["where.c", "-o", tools / "where.exe"],
        ["-shared", "helper.c", "-o", tools / "helper.dll"],
        *(["-shared", f"-DN={n}", "kernel.c", tools / "helper.dll", f"-o{n}.bin"] for n in (1, 2)),
    ):
        user.run(*cross.target("windows-x86_64").commands["CC"], *arguments, cwd=project)

    env = dict.fromkeys(["WINEPATH", "PIP_FIND_LINKS"], wine.path(tools))
    env |= {"CIBW_CACHE_PATH": wine.path(cache), "PIP_NO_INDEX": "1"}
    env["RUNNER_TEMP"] = wine.path(tmp_path)
    job = ["-m", "nox", "--session", "job", "--"]
    python(*job, "build-windows-x86_64-cpu", cwd=project, env=env)
    user.run(sys.executable, *job, "merge-windows-x86_64", cwd=project)
    python(*job, "verify-windows-x86_64", cwd=project, env=env)
    user.run(sys.executable, *job, "gate", cwd=project)
    (family,) = release_json.read(project / "dist").families
    passed = {cell.variant for cell in family.cells if cell.status == "passed"}
    assert passed >= {"x86-64", "x86-64-v3"}
