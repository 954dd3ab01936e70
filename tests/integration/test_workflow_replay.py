"""The generated workflow's jobs, run from its YAML."""

import json
import shutil

import pytest

from support import index, offered, replay, user
from support.drivers import Drivers
from wheelset.planning import catalogue
from wheelset.system import host

pytestmark = [pytest.mark.compiler, user.needs_linux]

PLATFORM = host.platform()
# `setup` is to install nothing on the machine that runs the tests.
NO_TOOLS = "".join(f"tools.{name}.used-by = []\n" for name in catalogue.builtin().tools)
CONFIG = """\
cpu = ["x86-64-v2", "armv8.2-dotprod"]
gpu = ["cuda"]
targets = ["native"]
allow-untested = ["cuda", "armv8.2-dotprod"]
backends.cuda.flags = ["-DSAMPLE_GPU"]

[tool.wheelset.ci]
builder = "host"
platforms = ["{platform}"]
index = "{index}"
{more}

[tool.wheelset.catalogue]
backends.cuda = {{ systems = ["linux"], install = "always", requires.architectures = ["sm_90"] }}
{tools}"""
NOXFILE = """\
import nox
import wheelset.nox

wheelset.nox.register(prefix="ws-")

@nox.session
def publish(session):
    session.error("this is the project's own")
"""


def make_repository(folder, url, more=""):
    """The project lies below the top of the repository, and has sessions of its own."""
    config = CONFIG.format(platform=PLATFORM, index=url, more=more, tools=NO_TOOLS)
    offered.make(folder / "python", config=config, files={"noxfile.py": NOXFILE})
    replay.commit(folder)
    user.wheelset("ci", folder / "python")
    replay.commit(folder)
    return folder


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with index.serve(tmp_path_factory.mktemp("index") / "files", secure=True) as running:
        yield running


@pytest.fixture(scope="module")
def released(tmp_path_factory, server):
    folder = tmp_path_factory.mktemp("replay")
    repository = make_repository(folder / "repository", server.url)
    return replay.Replay(repository, folder, replay.TAG, server.github_variables).through("publish")


@pytest.fixture
def again(released, tmp_path):
    """The same run, ready to repeat a job on its own copy of the repository and the artifacts."""
    shutil.copytree(released.artifacts, tmp_path / "artifacts")
    repository = shutil.copytree(released.repository, tmp_path / "repository")
    results = dict(released.results)
    return replay.Replay(repository, tmp_path, replay.TAG, released.identity, results=results)


def test_a_tag_goes_from_the_plan_to_the_index(released, server, tmp_path, monkeypatch):
    assert released.results == dict.fromkeys(
        ["plan", "build", "merge", "verify", "gate", "publish"], "success"
    ), "\n".join(released.logs.values())
    assert f"build-{PLATFORM}-cuda" in released.logs["plan"]
    assert (
        released.summaries["gate"].strip() in (released.artifacts / "dist/summary.md").read_text()
    )
    assert "cuda" in released.summaries["gate"]
    gated = sorted(path.name for path in (released.artifacts / "dist").glob("sample*"))
    assert server.files == gated
    assert len(server.minted) == len(gated)

    trust = server.github_variables["SSL_CERT_FILE"]
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", trust)  # if set, it outranks --cert
    options = ["--isolated", f"--cert={trust}", f"--index-url={server.simple}"]
    python = user.install(tmp_path / "user", *options, "sample")
    answer = user.run(python, "-m", "sample._wheelset", "--json").stdout
    assert json.loads(answer)["cpu"]["chosen"] in ("x86-64-v2", "armv8", "armv8.2-dotprod")
    assert "sample-cuda" in user.pip(python, "list").stdout


def test_a_pull_request_stops_at_the_gate(again):
    again.event = replay.PULL_REQUEST
    again.run("publish")
    assert again.results["publish"] == "skipped"


def test_a_missing_artifact_stops_the_gate_by_name(again):
    shutil.rmtree(again.artifacts / f"result-verify-{PLATFORM}")
    again.results["verify"] = "failure"
    again.run("gate")
    again.run("publish")
    assert (again.results["gate"], again.results["publish"]) == ("failure", "skipped")
    assert f"the result of verify-{PLATFORM} is missing" in again.summaries["gate"]


def test_a_foreign_artifact_stops_the_gate_by_name(again):
    record = again.artifacts / "result-sdist/sdist/step.json"
    record.write_text(json.dumps(json.loads(record.read_text()) | {"project": "other"}))
    again.run("gate")
    assert again.results["gate"] == "failure"
    assert "the result of sdist is foreign: sdist of other" in again.summaries["gate"]


@pytest.mark.parametrize(("job", "subject"), [("gate", f"merge-{PLATFORM}"), ("publish", "dist")])
def test_artifacts_of_another_commit_are_refused(again, job, subject):
    replay.commit(again.repository)
    again.run(job)
    assert again.results[job] == "failure"
    assert f"{subject} is from commit" in again.summaries[job]


def test_a_tag_of_another_version_is_not_published(again):
    again.event = replay.TAG | {"github.ref": "refs/tags/v1.1"}
    again.run("publish")
    assert again.results["publish"] == "failure"
    assert "the tag is v1.1, but the wheels have version 1.0" in again.summaries["publish"]


def test_a_stale_workflow_stops_at_the_plan(again):
    with (again.repository / ".github/workflows/release.yml").open("a") as workflow:
        workflow.write("# by hand\n")
    replay.commit(again.repository)
    again.through("build")
    assert (again.results["plan"], again.results["build"]) == ("failure", "skipped")
    assert "-# by hand" in again.summaries["plan"]


@pytest.mark.slow
def test_the_gate_needs_the_gpu_runners_result(tmp_path, server):
    repository = make_repository(tmp_path / "repository", server.url, 'gpu-runners.cuda = "gpu"')
    drivers = Drivers(tmp_path / "drivers")
    run = replay.Replay(repository, tmp_path, replay.TAG, variables=drivers.env).through("gate")
    assert [run.results[job] for job in ("verify", "gpu", "gate")] == ["success", *["failure"] * 2]
    assert "cuda did not run on a GPU here" in run.summaries["gpu"]
    assert "the result of gpu-cuda is missing" in run.summaries["gate"]

    drivers.add("cuda")
    run.run("gpu")
    run.run("gate")
    assert run.results["gate"] == "success", run.logs["gpu"] + run.logs["gate"]
    (family,) = json.loads((run.artifacts / "dist/release.json").read_text())["families"]
    (cell,) = [cell for cell in family["joined"]["gpu-cuda"] if cell["target"] == "cuda"]
    assert (cell["status"], cell["hardware"]) == ("passed", True)

    fork = {"github.event.pull_request.head.repo.full_name": "stranger/sample"}
    run.event = replay.PULL_REQUEST | fork
    shutil.rmtree(run.artifacts / "result-gpu-cuda")
    run.run("gpu")
    run.run("gate")
    assert (run.results["gpu"], run.results["gate"]) == ("skipped", "success")
