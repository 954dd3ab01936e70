"""`wheelset develop`, with each of the usual build backends."""

import json
import shutil
import venv

import pytest

from support import projects, user
from support.user import needs_linux, needs_qemu, needs_x86, run, wheelset

pytestmark = [pytest.mark.compiler, needs_linux, needs_x86]

PROJECT = '[project]\nname = "sample"\nversion = "1.0"\n'
PACKAGE = {"sample/__init__.py": "from ._core import level\n"}
SETUP = """\
from setuptools import Extension, setup
flags = ["-march=native", "-DNAME={1}"]
module = Extension("{0}", ["module.c", "kernel.c"], extra_compile_args=flags)
setup(packages={2}, ext_modules=[module])
"""
CMAKE = """\
cmake_minimum_required(VERSION 3.18)
project(sample C)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
python_add_library(_core MODULE WITH_SOABI module.c kernel.c)
target_compile_definitions(_core PRIVATE NAME=_core)
install(TARGETS _core DESTINATION sample)
"""
MESON = """\
project('sample', 'c')
py = import('python').find_installation(pure: false)
py.extension_module('_core', 'module.c', 'kernel.c', c_args: '-DNAME=_core',
                    install: true, subdir: 'sample')
py.install_sources('sample/__init__.py', subdir: 'sample')
"""
BACKENDS = {
    "setuptools": (
        "setuptools.build_meta",
        PACKAGE | {"setup.py": SETUP.format("sample._core", "_core", ["sample"])},
    ),
    "scikit-build-core": ("scikit_build_core.build", PACKAGE | {"CMakeLists.txt": CMAKE}),
    "meson-python": ("mesonpy", PACKAGE | {"meson.build": MESON}),
}
LEVELS = "import sample._wheelset; print(sample.level(), sample._wheelset.cpu())"


def make(directory, requirement, backend, files):
    system = f'[build-system]\nrequires = ["{requirement}"]\nbuild-backend = "{backend}"\n'
    for name, text in {"pyproject.toml": system + PROJECT, **files}.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)
    for name in ("module.c", "kernel.c"):
        shutil.copy(projects.SAMPLE / name, directory)
    venv.create(directory.with_name("env"), symlinks=True)
    return directory, directory.with_name("env") / "bin/python"


@pytest.mark.slow
@pytest.mark.parametrize("requirement", BACKENDS)
def test_one_level_is_installed_editable(tmp_path, requirement):
    project, python = make(tmp_path / "project", requirement, *BACKENDS[requirement])
    for level in ("x86-64", "x86-64-v2"):
        wheelset("develop", project, "--cpu", level, env={"VIRTUAL_ENV": str(tmp_path / "env")})
        assert run(python, "-c", LEVELS).stdout == f"{level} {level}\n"

    with (project / "sample/__init__.py").open("a") as file:
        file.write("from . import _wheelset\nedited = _wheelset.gpu()\n")
    assert run(python, "-c", "import sample; print(sample.edited)").stdout == "None\n"
    explained = json.loads(run(python, "-m", "sample._wheelset", "--json").stdout)
    assert explained["cpu"]["chosen"] == "x86-64-v2"
    assert str(project) in user.pip(python, "list", "--editable").stdout
    user.pip(python, "uninstall", "--yes", "sample")
    assert list(tmp_path.glob("env/lib/*/site-packages/*")) == []


@pytest.mark.slow
@needs_qemu
def test_a_lone_extension_gets_the_best_level_and_refuses_an_older_cpu(tmp_path):
    files = {"setup.py": SETUP.format("sample", "sample", [])}
    project, python = make(tmp_path / "project", "setuptools", "setuptools.build_meta", files)
    level = wheelset("develop", project, "--python", python).stdout.split()[3].rstrip(",")
    assert level != "x86-64"
    assert run(python, "-c", LEVELS).stdout == f"{level} {level}\n"
    old = run("qemu-x86_64", "-cpu", "core2duo", python, "-c", "import sample", code=1)
    assert f"ImportError: sample needs a CPU of level {level}" in old.stderr


@pytest.mark.slow
def test_two_environments_that_share_the_source_tree_never_run_each_others_level(tmp_path):
    """make would reuse the other level's object, and the package is not named as the project is."""
    script = """\
import subprocess
from setuptools import Extension, setup
subprocess.run(["make", "CFLAGS=-O2 -fPIC", "kernel.o"], check=True)
module = Extension("inner._core", ["module.c"], [], [("NAME", "_core")], extra_objects=["kernel.o"])
setup(packages=["inner"], package_dir={"": "python"}, ext_modules=[module])
"""
    files = {"setup.py": script, "python/inner/__init__.py": "from ._core import level\n"}
    project, low = make(tmp_path / "project", "setuptools", "setuptools.build_meta", files)
    venv.create(tmp_path / "high", symlinks=True)
    high, levels = tmp_path / "high/bin/python", LEVELS.replace("sample", "inner")
    wheelset("develop", project, "--cpu", "x86-64", "--python", low)
    wheelset("develop", project, "--cpu", "x86-64-v2", "--python", high)
    assert run(high, "-c", levels).stdout == "x86-64-v2 x86-64-v2\n"
    assert "run `wheelset develop --cpu x86-64` again" in run(low, "-c", levels, code=1).stderr
    asked = run(high, "-c", levels, env={"WHEELSET_CPU": "x86-64"}, code=1)
    assert "has only x86-64-v2" in asked.stderr


def test_a_level_that_cannot_run_here_is_refused(tmp_path):
    project = projects.make(tmp_path, config='baseline = "x86-64-v2"')
    assert (
        "does not include the baseline"
        in wheelset("develop", project, "--cpu", "x86-64", code=2).stderr
    )
    assert (
        "did you mean" in wheelset("develop", project, "--cpu", "x86-64-v33", code=2).stderr.lower()
    )
    assert "no Python at" in wheelset("develop", project, "--python", "absent", code=2).stderr
