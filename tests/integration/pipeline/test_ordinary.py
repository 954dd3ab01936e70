"""The ordinary wheel is built first, and what it shows stops the release before a second build."""

import os
import re
import zipfile

import pytest

from support import projects, releases, user
from support.releases import BUILDERS, CONFIG, MODULE
from support.user import needs_linux, needs_x86, run
from wheelset.planning import catalogue
from wheelset.system import host

pytestmark = [pytest.mark.compiler, needs_linux, needs_x86]


needs_aes = pytest.mark.skipif(
    "aes" not in host.cpu_features(catalogue.builtin().features), reason="this machine has no AES"
)


def builds(message):
    return re.findall(r"build-linux-x86_64-(\S+) \.\.\.", message)


@pytest.mark.parametrize("builder", BUILDERS)
@pytest.mark.parametrize(
    ("file", "old", "new", "cause"),
    [
        ("pyproject.toml", "_core.abi3.so", "_core.cpython-311-x86_64-linux-gnu.so", "abi3"),
        ("src/sample/__init__.py", "from", "import absent_dependency\nfrom", "absent_dependency"),
        ("backend.py", "text/plain\\n", "text/plain\\nClassifier: Made :: Up\\n", "Made :: Up"),
        ("check.py", "return {", "return {'nested': {}, ", "'nested' is not"),
    ],
)
def test_a_fault_of_the_first_build_costs_no_second(tmp_path, builder, file, old, new, cause):
    root = projects.make(tmp_path, config=CONFIG)
    (root / file).write_text((root / file).read_text().replace(old, new))
    message = releases.refusal(root, builder)
    assert cause in message
    assert builds(message) == ["ordinary"]


SETUP = """\
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

class Forgiving(build_ext):
    def build_extension(self, extension):
        try:
            super().build_extension(extension)
        except Exception:
            print("using the slow fallback")

def module(name, *more, **options):
    sources = ["module.c", "kernel.c", *more]
    return Extension(f"sample.{name}", sources, define_macros=[("NAME", name)], **options)

setup(packages=["sample"], package_dir={"": "src"}, REST)
"""


@pytest.mark.parametrize(
    "rest",
    [
        'ext_modules=[module("_core"), module("_fast", "broken.c", optional=True)]',
        'ext_modules=[module("_core"), module("_fast", libraries=["absent"])], '
        'cmdclass={"build_ext": Forgiving}',
    ],
)
def test_an_optional_extension_that_fails_stops_the_release(tmp_path, rest):
    files = {"setup.py": SETUP.replace("REST", rest), "broken.c": "#include <absent.h>"}
    root = projects.make(tmp_path, config=CONFIG, files=files)
    text = (root / "pyproject.toml").read_text()
    (root / "pyproject.toml").write_text(text[text.index("[project]") :])
    message = releases.refusal(root)
    assert "sample._fast failed to compile" in message and "absent" in message
    releases.follow(root, message, "allow-missing")
    user.release(root, "--step=build-linux-x86_64-ordinary")


@pytest.mark.parametrize("builder", BUILDERS)
def test_a_module_that_any_build_script_gives_up_on_stops_the_release(tmp_path, builder):
    files = {"fast.c": "#include <Python.h>\n#include <absent.h>", "probe.c": "#include <absent.h>"}
    commands = ["COMPILE -c probe.c || true", "COMPILE -I$PYINC -c fast.c || true"]
    root = projects.make(tmp_path, config=CONFIG, files=files, commands=commands)
    assert 'allow-missing = ["fast.c"]' in releases.refusal(root, builder)


@needs_aes
def test_a_module_that_only_the_ordinary_build_makes_stops_the_release(tmp_path):
    probe = "cc -march=native -dM -E -xc /dev/null | grep -q __AES__"
    commands = [f"if {probe}; then touch src/NAME_/fast.py; fi"]
    message = releases.refusal(root := projects.make(tmp_path, config=CONFIG, commands=commands))
    assert "the ordinary wheel has sample.fast" in message
    assert builds(message) == ["ordinary", "x86-64"]
    releases.follow(root, message, "allow-missing")
    releases.released(root)


@pytest.mark.parametrize("builder", BUILDERS)
@pytest.mark.parametrize("setting", ["", "debug-info = true"])
def test_only_the_baseline_has_debug_information(tmp_path, builder, setting):
    commands = [f"COMPILE -g kernel.c {MODULE}"]
    root = projects.make(tmp_path, config=CONFIG + setting, commands=commands)
    record, variants = releases.released(root, builder)
    with zipfile.ZipFile(user.core_wheel(root / "dist")) as archive:
        has = {n: b".debug_info" in archive.read(*v.files) for n, v in variants.items()}
    assert has == {"x86-64": True, "x86-64-v3": bool(setting)}
    (ordinary,) = root.glob(".nox/wheelset/steps/build-linux-x86_64-ordinary/*.whl")
    assert record.families[0].wheels.ordinary_size == ordinary.stat().st_size


EIGEN = "/usr/include/eigen3"
SHAPES = "#include <Eigen/Core>\nEigen::VectorXd ramp(int count);\n"


@pytest.mark.slow
@pytest.mark.skipif(not os.path.isdir(EIGEN), reason="needs libeigen3-dev")
def test_eigen_beside_a_prebuilt_library_stops_with_lines_that_work(tmp_path):
    (tmp_path / "shapes.h").write_text(SHAPES)
    (tmp_path / "shapes.cpp").write_text(
        SHAPES + "Eigen::VectorXd ramp(int n) { return Eigen::VectorXd::LinSpaced(n, 1, n); }"
    )
    run(
        "c++", "-O2", "-fPIC", "-shared", f"-I{EIGEN}", "shapes.cpp", "-olibshapes.so", cwd=tmp_path
    )
    use = '#include "shapes.h"\nextern "C" double ramp_sum(int n) { return ramp(n).sum(); }'
    commands = [
        f"c++ -O2 -fPIC -DNDEBUG -I{EIGEN} -I{tmp_path} -c use.cpp",
        f"COMPILE kernel.c use.o {MODULE} -L{tmp_path} -Wl,-rpath,{tmp_path} -lshapes -lstdc++",
    ]
    plant = "double ramp_sum(int); if (width < 0) return ramp_sum(-width);"
    options = {"config": CONFIG, "commands": commands, "files": {"use.cpp": use}, "plant": plant}
    message = releases.refusal(root := projects.make(tmp_path / "p", **options))
    assert "shapes.h declares ramp(int)" in message
    releases.follow(root, message, "flags", "same-layout")
    releases.released(root)
    script = "import sample as s; print(s.level(), sum(s.total(-n) for n in range(2, 99)))"
    assert releases.python(releases.installed(root), script).stdout == "x86-64-v3 161699.0\n"


def test_a_directory_with_a_dollar_sign_builds_with_setuptools(tmp_path):
    files = {"setup.py": SETUP.replace("REST", 'ext_modules=[module("_core")]')}
    root = projects.make(tmp_path / "a$b", config=CONFIG, files=files)
    text = (root / "pyproject.toml").read_text()
    (root / "pyproject.toml").write_text(text[text.index("[project]") :])
    user.release(root, "--step=build-linux-x86_64-ordinary", env={"XDG_CACHE_HOME": str(tmp_path)})


def test_an_undeclared_dependency_gets_that_remedy_alone(tmp_path):
    root = projects.make(tmp_path, files={"src/sample/__init__.py": "import pkg_resources"})
    said = user.release(root, code=1).stderr
    assert ("add it to `dependencies`" in said, "skip-imports" in said) == (True, False)
