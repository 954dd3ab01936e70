"""`wheelset ci`, and what the linters make of the workflows."""

import os
import re
import runpy
import sys

import pytest
import yaml

from support import act, projects, repositories, user
from wheelset import __version__
from wheelset.planning import catalogue
from wheelset.system import files, host

WORKFLOW = ".github/workflows/release.yml"
ODD = "a ${{ secrets.TOKEN }} 'b' \"c\" $(d) #e: }}"
ONE_PLATFORM = 'ci.platforms = ["linux-x86_64"]'


@pytest.fixture(scope="module")
def actionlint():
    """With shellcheck beside it, it checks the scripts too."""
    directory = act.program("actionlint", "actionlint", "shellcheck").parent
    return {"PATH": os.pathsep.join([str(directory), *os.get_exec_path()])}


def lint(repository, variables, *options, code=0):
    paths = sorted((repository / ".github/workflows").glob("*.yml"))
    first = user.run("actionlint", *options, *paths, env=variables, code=code)
    zizmor = [host.bundled("zizmor"), "--offline", "--strict-collection", "--persona=pedantic"]
    second = user.run(*zizmor, *paths, code=None)
    assert bool(second.returncode) == bool(code), second.stdout + second.stderr
    return first.stdout, second.stdout


def generate(directory, config, more="", **options):
    project = projects.make(directory, config=f"{config}\n{more}")
    result = user.wheelset("ci", project, **options)
    path = project / WORKFLOW
    return (yaml.safe_load(path.read_text("utf-8")) if path.exists() else None), result


def test_this_repositorys_workflow_is_up_to_date():
    user.wheelset("ci", "--check", cwd=user.REPOSITORY)


@pytest.mark.slow
def test_the_manual_workflow_is_up_to_date_and_cannot_publish():
    rehearsal = runpy.run_path(str(user.REPOSITORY / "tests/adoption/rehearsal.py"))
    assert rehearsal["WORKFLOW"].read_text() == rehearsal["text"]()
    workflow = yaml.safe_load(rehearsal["WORKFLOW"].read_text())
    assert workflow[True] == {"workflow_dispatch": None}
    assert all(job["permissions"] == {"contents": "read"} for job in workflow["jobs"].values())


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
        assert act.expand(value) == ODD
    scripts = [step.get("run", "") for job in jobs.values() for step in job["steps"]]
    assert not any("${{" in script for script in scripts)
    lint(tmp_path, actionlint)

    path = tmp_path / WORKFLOW
    planted = "nox --session ${{ github.event.pull_request.title }}"
    path.write_text(path.read_text().replace("nox --session job -- gate", planted))
    first, second = lint(tmp_path, actionlint, code=1)
    assert "potentially untrusted" in first
    assert "template-injection" in second


def test_a_platform_with_no_builds_is_left_out_on_any_machine(tmp_path):
    more = '[tool.cibuildwheel]\nskip = ["*-musllinux_*", "*-win_arm64"]'
    local = {"CIBW_SKIP": "*macos*", "WHEELSET_PLATFORMS": "linux-aarch64"}
    workflow, result = generate(tmp_path, "", more, env=local)
    assert [row["job"] for row in workflow["jobs"]["merge"]["strategy"]["matrix"]["include"]] == [
        *("merge-linux-x86_64", "merge-linux-aarch64", "merge-windows-x86_64"),
        *("merge-macos-x86_64", "merge-macos-aarch64"),
    ]
    assert re.search("win32 +ordinary wheels", result.stderr)
    shown = user.wheelset("plan", "--workflow", tmp_path).stdout
    assert shown.split()[:4] == ["platform", "ships", "evidence", "linux-x86_64"]
    assert "windows-aarch64 is left out: " in shown
    assert re.search("x86-64-v4 +left out: .*accept-sde-licence", shown)
    assert "verify-in-container" not in workflow["jobs"]
    writers = [n for n, job in workflow["jobs"].items() if "write" in job["permissions"].values()]
    assert writers == ["publish", "announce"]
    assert all("timeout-minutes" in job for job in workflow["jobs"].values())


def test_the_default_requirement_is_this_very_install(tmp_path):
    workflow, _ = generate(tmp_path / "project", ONE_PLATFORM)
    wheel = tmp_path / "project" / workflow["env"]["REQUIREMENT"]
    assert wheel.name == f"wheelset-{__version__}-py3-none-any.whl"
    steps = workflow["jobs"]["publish"]["steps"]
    locked = steps[2]["env"]["LOCKED"].splitlines()
    assert len(locked) == 7
    assert all(" --hash=sha256:" in line for line in locked)
    assert locked[-1].endswith(files.sha256(wheel))
    assert not any("nox" in step.get("run", "") for step in steps)

    # The copy, once installed, agrees that the workflow is current.
    site = tmp_path / "site"
    user.pip(sys.executable, "install", "--no-deps", "--no-index", f"--target={site}", wheel)
    user.wheelset("ci", "--check", cwd=tmp_path / "project", env={"PYTHONPATH": str(site)})
    (site / "wheelset/added.py").touch()
    options = {"cwd": tmp_path / "project", "env": {"PYTHONPATH": str(site)}, "code": 1}
    assert "is not the wheelset that is running" in user.wheelset("ci", "--check", **options).stderr


def test_a_bumped_pin_is_not_stale_and_is_kept(tmp_path):
    generate(tmp_path, ONE_PLATFORM)
    path, newer = tmp_path / WORKFLOW, f"actions/checkout@{'1' * 40} # v99.0.0"
    text = re.sub("actions/checkout@.*", newer, path.read_text())
    path.write_text(re.sub("actions/cache@.*", f"actions/cache@{'2' * 40} # v1.0.0", text))
    user.wheelset("ci", "--check", tmp_path)
    user.wheelset("ci", tmp_path)
    assert path.read_text() == text


@user.needs_linux
def test_each_setting_reaches_the_workflow(tmp_path, actionlint):
    generate(tmp_path, ONE_PLATFORM)
    config = """\
gpu = ["cuda"]
allow-untested = ["cuda"]
backends.cuda = { architecture-size = 60, requires.architectures = ["sm_75", "sm_90"] }
[tool.wheelset.ci]
platforms = ["linux-x86_64"]
more-platforms = ["pyodide"]
file = "wheels.yml"
tags = ["py-*"]
pull-requests = "none"
token-secret = "UPLOAD"
simple-url = "https://example.org/simple/"
github-release = false
gpu-runners.cuda = "ubuntu-24.04"
steps.verify = [{ run = "echo a\\necho b", env = { A = "${{ runner.os }}" } }]
[tool.cibuildwheel]
linux.archs = ["auto", "s390x"]"""
    assert generate(tmp_path, config)[0] is None
    workflow = yaml.safe_load((tmp_path / ".github/workflows/wheels.yml").read_text())
    assert workflow[True] == {"push": {"tags": ["py-*"]}, "workflow_dispatch": None}
    jobs = workflow["jobs"]
    rows = {
        n: [r["job"] for r in j["strategy"]["matrix"]["include"]]
        for n, j in jobs.items()
        if "strategy" in j
    }
    assert rows["build"] == [
        *("sdist", "build-linux-x86_64-cpu"),
        *("ordinary-manylinux_s390x", "ordinary-pyodide_wasm32"),
    ]
    assert rows["build-backend"] == ["build-linux-x86_64-cuda-sm75", "build-linux-x86_64-cuda-sm90"]
    assert rows["gpu"] == ["gpu-cuda"]
    assert jobs["merge"]["needs"] == ["plan", "build", "build-backend"]
    assert set(jobs["gate"]["needs"]) == {"plan", *rows} - {"build-backend"}
    assert {"run": "echo a\necho b", "env": {"A": "${{ runner.os }}"}} in jobs["verify"]["steps"]
    assert "${{ secrets.UPLOAD }}" in str(jobs["publish"])
    assert "announce" not in jobs
    user.run("actionlint", tmp_path / ".github/workflows/wheels.yml", env=actionlint)


@user.needs_linux
@user.needs_x86
@pytest.mark.compiler
def test_the_jobs_hand_on_their_results_and_the_gate_names_what_is_wrong(tmp_path):
    tools = "".join(f"tools.{name}.used-by = []\n" for name in catalogue.builtin().tools)
    config = f"""\
cpu = ["x86-64-v2"]
targets = ["native"]
ci = {{ builder = "host", platforms = ["{host.platform()}"] }}
[tool.wheelset.catalogue]
{tools}"""
    generate(tmp_path, config)
    repositories.commit(tmp_path)
    work, summary = tmp_path / ".nox/wheelset", tmp_path / ".nox/summary.md"

    def job(name, code=0, tag="v1.0"):
        variables = {"GITHUB_STEP_SUMMARY": str(summary), "GITHUB_ACTIONS": "true"}
        variables |= {"GITHUB_REF_TYPE": "tag", "GITHUB_REF_NAME": tag, "WHEELSET_JOB": name}
        nox = [sys.executable, "-m", "nox", "--session", "job"]
        return user.run(*nox, cwd=tmp_path, env=variables, code=code).stderr

    assert "::group::sdist\n::stop-commands::" in job("sdist")
    assert "build-linux-x86_64-ordinary is missing" in job("merge-linux-x86_64", code=1)
    job("build-linux-x86_64-cpu")
    job("merge-linux-x86_64")
    assert sorted(os.listdir(work / "outgoing")) == ["audit-linux-x86_64", "merge-linux-x86_64"]
    assert "the result of verify-linux-x86_64 is missing" in job("gate", code=1)
    assert "| not run |" in summary.read_text()
    job("verify-linux-x86_64")
    job("gate")
    assert "the tag is py3-v1.1, but the wheels have version 1.0" in job("gate", 1, "py3-v1.1")

    record = work / "steps/sdist/step.json"
    record.write_text(record.read_text().replace('"sample"', '"other"', 1))
    repositories.commit(tmp_path)
    said = job("gate", code=1)
    assert "the directory of sdist holds the result of sdist for other" in said
    assert "the result of merge-linux-x86_64 is from commit" in said
    other = user.wheelset(
        "publish", "--index=http://127.0.0.1:9/", "--commit=1", cwd=tmp_path, code=1
    )
    assert "is from commit" in other.stderr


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
        ('ci.file = "../x.yml"', {}, "tool.wheelset.ci.file"),
        ('ci.token-secret = "A }} ${{ B"', {}, "tool.wheelset.ci.token-secret"),
        ('ci.steps.build = [{ name = "x" }]', {}, "needs either `run` or `uses`"),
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
