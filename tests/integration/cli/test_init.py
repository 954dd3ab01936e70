"""`wheelset init`, and shell completion."""

import shutil
import sys
import tomllib

import pytest
import yaml

from support import user
from wheelset.system import files

PYPROJECT = """\
# A comment that must stay.
[build-system]
requires = ["scikit-build-core"]  # and this one
build-backend = "scikit_build_core.build"

[project]
name = "Whisper.Bindings"
version = "1"
optional-dependencies = { testing = ["numpy>=2"] }

[tool.cibuildwheel]
build = "cp312-manylinux_x86_64"
test-command = 'pytest "{package}/checks"'
test-requires = "pytest"
test-extras = ["testing"]"""

NOXFILE = """\
import nox

@nox.session(venv_backend="none")
def release(session):
    print("the project's own release")
"""


def make(directory, **more):
    names = [
        "vendor/ggml/src/ggml.c",
        "tests/__init__.py",
        "src/wb/__init__.py",
        "src/wb/a/__init__.py",
    ]
    for name, text in {"pyproject.toml": PYPROJECT, **dict.fromkeys(names, ""), **more}.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(text.encode())
    return directory


def contents(directory):
    return {name: path.read_bytes() for name, path in files.listing(directory).items()}


@pytest.mark.parametrize(
    "saved", [PYPROJECT, "\ufeff" + PYPROJECT.replace("\n", "\r\n")], ids=["lf", "bom-crlf"]
)
def test_init_reads_the_project_only_appends_and_does_so_once(tmp_path, saved):
    make(tmp_path, **{"pyproject.toml": saved})
    user.wheelset("init", tmp_path)
    after = contents(tmp_path)

    assert after["pyproject.toml"].startswith(saved.encode())
    assert after["pyproject.toml"].count(b"\r\n") in (0, after["pyproject.toml"].count(b"\n"))
    assert tomllib.loads(after["pyproject.toml"].decode("utf-8-sig"))["tool"]["wheelset"] == {
        "preset": "ggml",
        "check": "check.py",
        "test": 'pytest "{project}/checks"',
        "test-requires": ["pytest", "numpy>=2"],
    }
    assert {"noxfile.py", ".github/workflows/release.yml"} <= after.keys()

    assert "Nothing to do" in user.wheelset("init", tmp_path).stdout
    assert contents(tmp_path) == after


def test_the_projects_own_sessions_check_and_workflow_are_kept(tmp_path):
    own = {
        "noxfile.py": NOXFILE,
        "check.py": "print('lint')\n",
        ".github/workflows/release.yml": "on: push\n",
    }
    result = user.wheelset("init", make(tmp_path, **own))
    assert result.stdout.startswith("wrote ") and not result.stderr
    after = contents(tmp_path)
    assert all(after[name].startswith(text.encode()) for name, text in own.items())
    assert b'check = "wheelset_check.py"' in after["pyproject.toml"]

    nox = [sys.executable, "-m", "nox"]
    assert "the project's own release" in user.run(*nox, "-s", "release", cwd=tmp_path).stdout
    assert (
        "x86-64"
        in user.run(
            *nox,
            "-s",
            "wheelset-plan",
            "--",
            cwd=tmp_path,
            env={"WHEELSET_PLATFORMS": "linux-x86_64"},
        ).stdout
    )
    workflow = (tmp_path / ".github/workflows/wheelset.yml").read_text()
    assert "--session wheelset-job" in workflow
    assert "--session job" not in workflow


SETUP_ONLY = """\
import numpy
from setuptools import Extension, setup

setup(name="quick-thing", ext_modules=[Extension("qt", ["qt.c"])])
"""


def test_a_project_with_only_a_setup_script_is_adopted_and_ships_no_check(tmp_path):
    for name, text in {"setup.py": SETUP_ONLY, "qt.c": "", "tests/test_qt.py": ""}.items():
        files.write(tmp_path / "my project" / name, text.encode())
    printed = user.wheelset("init", "my project", cwd=tmp_path).stdout
    after = contents(tmp_path / "my project")
    written = tomllib.loads(after["pyproject.toml"].decode())
    assert written["build-system"]["requires"] == ["setuptools", "numpy"]
    assert written["tool"]["wheelset"] == {"check": ".wheelset/check.py"}

    command = printed.splitlines()[-1].replace(" release ", " plan ")
    assert (
        "x86-64" in user.run("sh", "-c", f"{command} --platform linux-x86_64", cwd=tmp_path).stdout
    )


def adopted(directory, **more):
    user.wheelset("init", make(directory, **more))
    text = (directory / "pyproject.toml").read_text()
    return text, tomllib.loads(text)["tool"]["wheelset"]


def test_requirements_files_are_followed(tmp_path):
    own = PYPROJECT.replace('"pytest"', """'-r needs/test.txt "mock>=1,<9"'""")
    needs = {"needs/test.txt": "-r base.txt  # why\n-c pins.txt\npytest\n", "needs/base.txt": "six"}
    table = adopted(tmp_path, **{"pyproject.toml": own}, **needs)[1]
    assert table["test-requires"] == ["six", "pytest", "mock>=1,<9", "numpy>=2"]


WHEELS = """\
on:
  push: {tags: ["v*"]}
jobs:
  wheels:
    strategy:
      matrix: {os: [ubuntu-latest, macos-14], target: [x86_64, s390x]}
    runs-on: ${{ matrix.os }}
    steps:
      - %s
      - run: pip install pytest cibuildwheel
      - run: pytest --pyargs wb
      - %s
"""
UPLOAD = "uses: pypa/gh-action-pypi-publish@release/v1"
PLAIN = PYPROJECT.partition("[tool.cibuildwheel]")[0]


@pytest.mark.parametrize(
    ("step", "change"),
    [
        ("uses: pypa/cibuildwheel@v3", "line 9:\n  - uses: pypa/cibuildwheel@v3\n  + uses: "),
        (
            "run: pipx run cibuildwheel==3.0",
            "line 9:\n  - pipx run cibuildwheel==3.0\n  + wheelset ",
        ),
        ("run: |\n          ls\n          python -m cibuildwheel .", "line 11:\n  - python -m cib"),
    ],
)
def test_a_workflow_that_runs_cibuildwheel_gets_one_line_and_no_rival(tmp_path, step, change):
    make(tmp_path, **{".github/workflows/wheels.yml": WHEELS % (step, UPLOAD)})
    printed = user.wheelset("init", cwd=tmp_path).stdout
    assert "wheels.yml builds with cibuildwheel" in printed and change in printed
    assert [n for n in contents(tmp_path) if ".github" in n] == [".github/workflows/wheels.yml"]


@pytest.mark.parametrize("upload", [UPLOAD, "run: python -m twine upload dist/*"])
def test_another_publisher_keeps_its_tags_and_what_is_dropped_is_named(tmp_path, upload):
    old = WHEELS % ("uses: PyO3/maturin-action@v1", upload)
    own = {".github/workflows/wheels.yml": old, ".github/workflows/bad.yaml": "a: [b"}
    result = user.wheelset("init", make(tmp_path, **own, **{"pyproject.toml": PLAIN}))
    assert "bad.yaml is passed over" in result.stderr
    for said in ("wheels.yml publishes already", "nothing for s390x", "`pytest --pyargs wb`"):
        assert said in result.stdout
    new = yaml.safe_load((tmp_path / ".github/workflows/release.yml").read_text())
    assert new[True]["push"]["tags"] == ["wheelset-v*"]  # YAML reads `on` as a boolean
    planned = user.wheelset("plan", "--workflow", tmp_path).stdout
    assert "macos-aarch64" in planned and "windows" not in planned


def test_a_configured_project_gets_no_second_publisher_either(tmp_path):
    own = {".github/workflows/wheels.yml": WHEELS % ("run: make", UPLOAD)}
    make(tmp_path, **own, **{"pyproject.toml": f"{PLAIN}[tool.wheelset]\n"})
    assert "wheels.yml publishes already" in user.wheelset("init", tmp_path).stdout
    assert not (tmp_path / ".github/workflows/release.yml").exists()


def test_settings_that_cibuildwheel_refuses_cost_only_the_workflow(tmp_path):
    make(tmp_path, **{"pyproject.toml": f'{PYPROJECT}\nenable = ["long-gone"]'})
    assert "long-gone" in user.wheelset("init", tmp_path).stdout
    assert {"check.py", "noxfile.py"} <= contents(tmp_path).keys()


def test_a_project_for_a_newer_python_is_refused_before_any_build(tmp_path):
    make(tmp_path, **{"pyproject.toml": PYPROJECT.replace('"1"', '"1"\nrequires-python = ">=4"')})
    assert "needs Python >=4, and this release is for" in user.release(tmp_path, code=2).stderr


def test_a_noxfile_still_works_without_wheelset(tmp_path):
    user.wheelset("init", make(tmp_path, **{"noxfile.py": NOXFILE}))
    absent = "import sys, nox.__main__; sys.modules['wheelset'] = None; nox.__main__.main()"
    result = user.run(sys.executable, "-c", absent, "-s", "release", cwd=tmp_path)
    assert "the project's own release" in result.stdout


def test_git_ignores_the_outputs_and_nothing_else(tmp_path):
    user.run("git", "init", "-q", make(tmp_path, **{".gitignore": "dis*\n*.o"}))
    user.wheelset("init", tmp_path)
    assert (tmp_path / ".gitignore").read_text() == "dis*\n*.o\n\n/.nox/\n"


def test_a_project_without_native_code_is_left_alone(tmp_path):
    (tmp_path / "pyproject.toml").write_text('[project]\nname = "pure"\n')
    assert "has no native code" in user.wheelset("init", tmp_path, code=2).stderr
    assert list(contents(tmp_path)) == ["pyproject.toml"]


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("bash"), reason="needs bash 4")
def test_bash_completes_commands_and_options():
    script = user.wheelset("completion", "bash").stdout
    ask = 'COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _shtab_wheelset; echo "${COMPREPLY[@]}"'
    assert user.run("bash", "-c", script + ask, "-", "wheelset", "rel").stdout == "release\n"
    assert (
        user.run("bash", "-c", script + ask, "-", "wheelset", "audit", "--cp").stdout == "--cpu\n"
    )


def test_init_sees_a_torch_extension_with_cuda_code(tmp_path):
    index = tmp_path / "index"
    index.mkdir()
    for version in ("2.9.1", "2.10.0", "2.11.0", "2.11.1"):
        (index / f"torch-{version}-py3-none-any.whl").touch()
    root = tmp_path / "p"
    root.mkdir()
    (root / "setup.py").write_text("from torch.utils.cpp_extension import CUDAExtension\n")
    (root / "kernel.cu").touch()
    user.wheelset("init", root, env={"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(index)})
    written = tomllib.loads((root / "pyproject.toml").read_text())
    table = written["tool"]["wheelset"]
    assert "torch" in written["build-system"]["requires"]
    assert (table["preset"], table["gpu"]) == ("torch", ["cuda"])
    assert table["build-against"] == {"versions": ["2.10", "2.11"]}
    assert '"cuda" if _wheelset.gpu() else "cpu"' in (root / table["check"]).read_text()
