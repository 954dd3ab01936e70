"""wheelset itself in a Windows Python, on wheels from PyPI that MSVC built."""

import json
import shutil
import subprocess
import sys

import pytest

from support import user
from wheelset.formats import wheels
from wheelset.system import on_demand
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

    def run(*arguments, cwd=None):
        command = wine.command(home / "python.exe", *arguments)
        options = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        result = subprocess.run(command, env=wine.variables(), cwd=cwd, **options)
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
