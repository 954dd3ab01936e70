"""`wheelset ci`, and what the linters make of the workflows."""

import os
import shutil

import pytest
import yaml

from support import projects, replay, user
from wheelset import __version__
from wheelset.shipped.loader import cpu
from wheelset.system import conda, host

WORKFLOW = ".github/workflows/release.yml"
ODD = "a ${{ secrets.TOKEN }} 'b' \"c\" $(d) #e: }}"
ONE_PLATFORM = 'ci.platforms = ["linux-x86_64"]'


@pytest.fixture(scope="module")
def actionlint(request):
    """actionlint is not on PyPI. With shellcheck beside it, it checks the scripts too."""
    if not (shutil.which("actionlint") and shutil.which("shellcheck")):
        prefix = request.config.cache.mkdir("actionlint")
        if not (prefix / "bin/actionlint").exists():
            where = conda.subdir(cpu.system(), cpu.architecture())
            conda.fetch(where, ["actionlint", "shellcheck"], prefix)
        return {"PATH": os.pathsep.join([str(prefix / "bin"), *os.get_exec_path()])}
    return {}


def lint(repository, variables, *options, code=0):
    paths = sorted((repository / ".github/workflows").glob("*.yml"))
    first = user.run("actionlint", *options, *paths, env=variables, code=code)
    zizmor = [host.bundled("zizmor"), "--offline", "--strict-collection", "--persona=pedantic"]
    second = user.run(*zizmor, *paths, code=None)
    assert bool(second.returncode) == bool(code), second.stdout + second.stderr
    return first.stdout, second.stdout


def generate(folder, config, more="", **options):
    project = projects.make(folder, config=f"{config}\n{more}")
    result = user.wheelset("ci", project, **options)
    path = project / WORKFLOW
    return (yaml.safe_load(path.read_text("utf-8")) if path.exists() else None), result


def test_this_repositorys_workflow_is_up_to_date():
    user.wheelset("ci", "--check", cwd=user.REPOSITORY)


@user.needs_linux
def test_the_linters_find_nothing_in_this_repository(actionlint):
    assert {"ci.yml", "release.yml"} <= set(os.listdir(user.REPOSITORY / ".github/workflows"))
    lint(user.REPOSITORY, actionlint)


@user.needs_linux
def test_a_users_text_stays_text(tmp_path, actionlint):
    config = f"""\
gpu = ["cuda"]
ci.gpu-runners.cuda = '''{ODD}'''
ci.environment = '''{ODD}'''
ci.requirement = '''{ODD}'''"""
    workflow, _ = generate(tmp_path, f"{ONE_PLATFORM}\n{config}")
    jobs = workflow["jobs"]
    (runner,) = jobs["gpu"]["strategy"]["matrix"]["include"]
    for value in (runner["runner"], jobs["publish"]["environment"], workflow["env"]["REQUIREMENT"]):
        assert replay.expand(value, {}) == ODD
    scripts = [step.get("run", "") for job in jobs.values() for step in job["steps"]]
    assert not any("${{" in script for script in scripts)
    lint(tmp_path, actionlint)

    path = tmp_path / WORKFLOW
    planted = "nox --session ${{ github.event.pull_request.title }}"
    path.write_text(path.read_text().replace("nox --session summary", planted))
    first, second = lint(tmp_path, actionlint, code=1)
    assert "potentially untrusted" in first
    assert "template-injection" in second


def test_a_platform_with_no_builds_is_left_out_on_any_machine(tmp_path):
    more = '[tool.cibuildwheel]\nskip = ["*-musllinux_*", "*-win_arm64"]'
    local = {"CIBW_SKIP": "*macos*", "WHEELSET_PLATFORMS": "linux-aarch64"}
    workflow, result = generate(tmp_path, "", more, env=local)
    assert workflow["env"]["WHEELSET_PLATFORMS"].split() == [
        *("linux-x86_64", "linux-aarch64", "windows-x86_64", "macos-x86_64", "macos-aarch64")
    ]
    assert "windows-aarch64: left out: " in result.stderr
    assert workflow["env"]["REQUIREMENT"] == f"wheelset=={__version__}"
    assert "verify-in-container" not in workflow["jobs"]
    writers = [n for n, job in workflow["jobs"].items() if "write" in job["permissions"].values()]
    assert writers == ["publish", "announce"]
    assert all("timeout-minutes" in job for job in workflow["jobs"].values())


def test_check_shows_what_is_stale_and_writes_nothing(tmp_path):
    project = projects.make(tmp_path, config=ONE_PLATFORM)
    assert "does not exist" in user.wheelset("ci", "--check", cwd=project, code=1).stderr
    user.wheelset("ci", cwd=project)
    written = (project / WORKFLOW).read_bytes().replace(b"\n", b"\r\n")
    (project / WORKFLOW).write_bytes(written)
    user.wheelset("ci", "--check", cwd=project)

    projects.make(tmp_path, config=f'{ONE_PLATFORM}\nci.environment = "release"')
    error = user.wheelset("ci", "--check", cwd=project, code=1).stderr
    assert "+    environment: release" in error
    assert "run `wheelset ci`" in error
    assert (project / WORKFLOW).read_bytes() == written


@pytest.mark.parametrize(
    ("config", "files", "message"),
    [
        ("", {WORKFLOW: "name: Ours\n"}, "was not written by wheelset"),
        ("", {"noxfile.py": "import nox\n"}, "does not register this project"),
        ('ci.environment = "a\\nb"', {}, "must be one line of text"),
        ('ci.gpu-runners.cuda = "gpu"', {}, "no platform builds 'cuda'"),
        ('[tool.cibuildwheel]\nskip = "*"', {}, "select nothing for linux-x86_64"),
        ('[tool.cibuildwheel]\nbiuld = "*"', {}, "Perhaps you meant 'build'"),
    ],
)
def test_bad_input_is_named_and_nothing_is_lost(tmp_path, config, files, message):
    project = projects.make(tmp_path, config=f"{ONE_PLATFORM}\n{config}", files=files)
    before = {path: path.read_bytes() for path in project.rglob("*") if path.is_file()}
    assert message in user.wheelset("ci", project, code=2).stderr
    assert {path: path.read_bytes() for path in project.rglob("*") if path.is_file()} == before
