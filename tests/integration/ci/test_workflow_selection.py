"""Which wheels are planned. cibuildwheel itself is the oracle."""

import json
import sys
import tarfile

import pytest

from support import projects, sdists, user

CONFIG = 'targets = ["native"]\n[tool.cibuildwheel]\nenable = ["pypy", "graalpy"]\nskip = "cp310-*"'
JOBS = [
    ([], {}),
    (["--platform=linux", "--archs=all"], {}),
    (["--platform=windows", "--archs=x86,AMD64,ARM64"], {"CIBW_SKIP": "gp*"}),
    (["--archs=all", "--enable=pypy-eol"], {"CIBW_PLATFORM": "macos"}),
    (["--platform=pyodide"], {}),
    (["--platform=android", "--archs=all"], {}),
    (["--platform=ios", "--archs=all"], {}),
    (["--only=cp310-musllinux_s390x"], {}),
]


def assert_agrees(project, options, variables):
    def ask(*program):
        command = [sys.executable, "-m", *program, *options, "--print-build-identifiers"]
        return user.run(*command, cwd=project, env=variables).stdout.split()

    planned = ask("wheelset", "build")
    assert planned
    assert planned == ask("cibuildwheel")


@pytest.mark.parametrize(("options", "variables"), JOBS)
def test_build_plans_what_cibuildwheel_would_build(tmp_path, options, variables):
    assert_agrees(projects.make(tmp_path, config=CONFIG), options, variables)


@pytest.mark.slow
def test_the_same_holds_for_xxhash(tmp_path, monkeypatch):
    monkeypatch.setitem(sdists.VERSIONS, "xxhash", "4.1.0")
    project = sdists.download("xxhash", tmp_path)
    for options, variables in JOBS:
        assert_agrees(project, options, variables)


def test_an_sdist_and_a_config_file_of_its_own_are_read(tmp_path):
    own = {"cibuildwheel.toml": '[tool.cibuildwheel]\nbuild = "cp312-* pp311-*"\nenable = "pypy"'}
    project = projects.make(tmp_path / "sample-1.0", config=CONFIG, files=own)
    with tarfile.open(tmp_path / "sample-1.0.tar.gz", "w:gz") as archive:
        archive.add(project, project.name)
    assert_agrees(tmp_path, ["sample-1.0.tar.gz", "--platform=linux"], {})

    options = ["--builder=cibuildwheel", "--platform=linux-x86_64", "--json"]
    made = json.loads(user.wheelset("plan", project, *options).stdout)
    assert made["platforms"]["linux-x86_64"]["identifiers"] == ["cp312-manylinux_x86_64"]
    assert [each["identifiers"] for each in made["ordinary"].values()] == [
        ["pp311-manylinux_x86_64"]
    ]


def test_a_selection_of_nothing_fails_unless_it_is_allowed(tmp_path):
    options = {"cwd": projects.make(tmp_path), "env": {"CIBW_SKIP": "*"}}
    assert "no build is selected" in user.wheelset("build", code=2, **options).stderr
    user.wheelset("build", "--allow-empty", **options)


def test_plan_reads_the_variables_that_release_does(tmp_path):
    said = user.wheelset(
        "plan", projects.make(tmp_path), env={"WHEELSET_PLATFORMS": "macos-x86_64"}
    )
    assert "merge-macos-x86_64" in said.stdout
