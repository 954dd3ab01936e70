"""The generated workflow and the composite action, run by act with cibuildwheel in podman."""

import json
import os
import re
import shutil
import sys
import tomllib
import zipfile

import pytest

from support import act, containers, index, offered, projects, repositories, sdists, user
from support.drivers import Drivers, launching_check
from wheelset.formats import release_json
from wheelset.planning import catalogue
from wheelset.system import on_demand

pytestmark = [pytest.mark.container, pytest.mark.slow, user.needs_linux, user.needs_x86]

# The jobs are to install nothing on the machine that runs the tests.
NO_TOOLS = "".join(f"tools.{name}.used-by = []\n" for name in catalogue.builtin().tools)
CONFIG = """\
targets = ["native", "qemu:core2duo", "lavapipe:8"]
{config}

[tool.wheelset.ci]
platforms = ["linux-x86_64"]
index = "{index}"
steps.build = [{{ run = "echo extra step on ${{{{ runner.os }}}}" }}]
{ci}

[tool.wheelset.catalogue]
presets.flags.cpu = ["x86-64-v2", "x86-64-v4"]
backends.cuda = {{ systems = ["linux"], install = "always", requires.architectures = ["sm_90"] }}
backends.vulkan = {{ systems = ["linux"], install = "always" }}
{tools}
[tool.cibuildwheel]
build = "cp311-* cp312-*"
audit-command = ""
"""
CUDA = 'gpu = ["cuda"]\nbackends.cuda.flags = ["-DSAMPLE_GPU"]\n'
NOXFILE = """\
import nox
import wheelset.nox

wheelset.nox.register(prefix="ws-")

@nox.session
def publish(session):
    session.error("this is the project's own")
"""
CHAIN = ["build-linux-x86_64-cpu", "merge-linux-x86_64", "verify-linux-x86_64"]


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    return tmp_path_factory.mktemp("tools") / "python"


@pytest.fixture
def server(tmp_path):
    with index.serve(tmp_path / "index", secure=True) as running:
        yield running


@pytest.fixture
def workflow(tmp_path, server, tools):
    """The project lies below the top of the repository, and has sessions of its own."""
    repository = tmp_path / "repository"

    def make(config="", ci="", files=None, more=""):
        text = CONFIG.format(index=server.url, config=config, ci=ci, tools=NO_TOOLS) + more
        offered.make(repository / "python", config=text, files={"noxfile.py": NOXFILE})
        for name, content in (files or {}).items():
            (repository / name).write_text(content)
        repositories.commit(repository)
        user.wheelset("ci", repository / "python")
        repositories.commit(repository)
        return run

    def run(event, name="run", env=None, secret=None):
        identity = server.github_variables
        if secret:
            identity = {"SSL_CERT_FILE": identity["SSL_CERT_FILE"]}
        options = [f"--secret={secret}"] if secret else []
        variables = containers.variables() | (env or {})
        return act.run(
            repository, tmp_path / name, event, tools, *options, identity=identity, env=variables
        )

    return make


def test_a_tag_goes_from_the_plan_to_the_index(workflow, server, tmp_path, monkeypatch):
    # These rules would keep the copy of wheelset out of the commit, or damage it.
    rules = {".gitignore": "*.whl\n", ".gitattributes": "* text eol=lf\n"}
    run = workflow(CUDA + 'allow-untested = ["cuda"]', files=rules)(act.TAG)
    jobs = ["plan", "sdist", *CHAIN, "build-linux-x86_64-cuda", "gate", "publish", "announce"]
    assert run.results == dict.fromkeys(jobs, "success"), str(run)
    assert "extra step on Linux" in run.logs[CHAIN[0]]
    assert "x86-64-v4 is left out" in run.logs["gate"]
    gated = sorted(path.name for path in (run.artifacts / "dist").glob("sample*"))
    assert server.files == gated
    assert len(server.minted) == len(gated)
    assert (
        "release upload --clobber -- v1.0 ./sample-1.0-" in (run.directory / "gh.log").read_text()
    )

    publishing = json.loads((run.directory / "publishing.json").read_text())
    assert publishing["files"] == [".git", ".github"]
    assert len(publishing["installed"]) == 7

    trust = server.github_variables["SSL_CERT_FILE"]
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", trust)  # if set, it outranks --cert
    options = ["--isolated", f"--cert={trust}", f"--index-url={server.simple}"]
    python = user.install(tmp_path / "user", *options, "sample")
    answer = user.run(python, "-m", "sample._wheelset", "--json").stdout
    assert json.loads(answer)["cpu"]["chosen"] == "x86-64-v2"
    assert "sample-cuda" in user.pip(python, "list").stdout


def test_cublas_is_published_with_no_gpu_runner(server, tmp_path, tools):
    project = shutil.copytree(user.REPOSITORY / "tests/support/blas", tmp_path / "repository")
    config = f"""\
cpu = ["x86-64"]
targets = ["native"]
check = "check.py"
gpu = ["cuda"]
backends.cuda = {{ defines.USE_CUDA = true, requires.architectures = ["sm_90"] }}
ci = {{ platforms = ["linux-x86_64"], index = "{server.url}", github-release = false }}
[tool.wheelset.catalogue]
{NO_TOOLS}
[tool.cibuildwheel]
build = "cp311-manylinux*"
audit-command = ""
"""
    path = project / "pyproject.toml"
    path.write_text(f"{path.read_text().partition('[tool.wheelset]')[0]}[tool.wheelset]\n{config}")
    user.wheelset("ci", project)
    repositories.commit(project)
    options = {"identity": server.github_variables, "env": containers.variables()}
    run = act.run(project, tmp_path / "run", act.TAG, tools, **options)
    assert (set(run.results.values()), "publish" in run.results) == ({"success"}, True), str(run)
    assert any(re.match("blas_cuda-1.0-py3-none-manylinux", name) for name in server.files)
    (family,) = release_json.read(run.artifacts / "dist").families
    assert (family.evidence("cuda"), family.falls_back("cuda")) == ("not run", True)


def test_a_failed_build_shows_and_uploads_its_log(workflow, server):
    run = workflow('variants.x86-64-v2.flags = ["-include", "planted.h"]')(act.TAG)
    assert run.results == {"plan": "success", "sdist": "success"} | dict.fromkeys(
        [*CHAIN, "gate"], "failure"
    ), str(run)
    assert "planted.h: No such file" in run.logs[CHAIN[0]]
    log = run.artifacts / f"logs-{CHAIN[0]}/logs/build-linux-x86_64-x86-64-v2.log"
    assert "planted.h: No such file" in log.read_text()
    assert "the result of merge-linux-x86_64 is missing" in run.logs["gate"]
    assert (run.artifacts / "logs-gate/failed/report.html").is_file()
    assert not server.files


def test_an_untested_variant_makes_a_pull_request_red(workflow, tmp_path):
    """The workflow counts on a software driver for Vulkan, which this runner is kept from."""
    config = 'gpu = ["vulkan"]\nbackends.vulkan.flags = ["-DSAMPLE_GPU"]\nsdist = false'
    run = workflow(config)(act.pull_request(), env={"VK_DRIVER_FILES": str(tmp_path / "none")})
    failed = [name for name, result in run.results.items() if result == "failure"]
    assert failed == ["gate"], str(run)
    assert "a tag could not publish this:\n  vulkan in sample-1.0-" in run.logs["gate"]
    assert "publish" not in run.results
    assert "1 build selected" in run.logs[CHAIN[0]]


def test_the_gate_needs_the_gpu_runners_result(workflow, server, tmp_path):
    ci = 'gpu-runners.cuda = "gpu"\nbuilder = "host"\n'
    ci += 'token-secret = "UPLOAD"\ngithub-release = false'
    files = {"python/check.py": launching_check(tmp_path)}
    start, drivers = workflow(CUDA + "sdist = false", ci, files), Drivers(tmp_path / "drivers")
    run = start(act.TAG, "without", drivers.env)
    assert [run.results[job] for job in ("gpu-cuda", "gate")] == ["failure"] * 2, str(run)
    assert "cuda did not run on a GPU here" in run.logs["gpu-cuda"]
    assert "the result of gpu-cuda is missing" in run.logs["gate"]

    run = start(act.pull_request("stranger/sample"), "fork", drivers.env)
    assert ("gpu-cuda" in run.results, run.results["gate"]) == (False, "success"), str(run)

    run = start(act.TAG, "with", drivers.add("cuda").add_cupti(), secret=f"UPLOAD={index.TOKEN}")
    assert (run.results["publish"], "announce" in run.results) == ("success", False), str(run)
    assert (len(server.files), server.minted) == (3, [])
    (family,) = json.loads((run.artifacts / "dist/release.json").read_text())["families"]
    (cells,) = family["joined"].values()
    (cell,) = (each for each in cells if each["variant"] == "cuda")
    assert (cell["target"], cell["status"], cell["hardware"]) == ("cuda", "passed", True)


def test_a_platform_is_verified_in_its_container(workflow, tmp_path):
    """As the musl platforms are. Here podman is Docker, and pip reads a directory."""
    wheels, docker = tmp_path / "wheels", tmp_path / "bin" / "docker"
    needs = tomllib.loads((user.REPOSITORY / "pyproject.toml").read_text())["project"]
    download = ["download", f"--dest={wheels}", "--python-version=3.11", "--only-binary=:all:"]
    user.run(sys.executable, "-m", "pip", *download, *needs["dependencies"])
    docker.parent.mkdir()
    docker.write_text(f'#!/bin/sh\nshift\nexec podman run --volume={wheels}:/wheels:ro "$@"\n')
    docker.chmod(0o755)
    entry = f"""\
[tool.wheelset.catalogue.platforms.linux-x86_64]
os = "linux"
arch = "x86_64"
runner = "ubuntu-24.04"
runs = ["x86-64-v2"]
container.image = "{containers.variables()["CIBW_MANYLINUX_X86_64_IMAGE"]}"
container.prepare = "ln -s python3 /usr/bin/python3.13"
"""
    start = workflow('sdist = false\nallow-untested = ["qemu:*"]', more=entry)
    run = start(act.pull_request(), env={"PATH": f"{docker.parent}:{os.environ['PATH']}"})
    assert run.results == dict.fromkeys(["plan", *CHAIN, "gate"], "success"), str(run)
    assert "qemu-x86_64 is not installed" in run.logs["gate"]


def test_the_action_stands_in_for_cibuildwheels(tmp_path, tools):
    text = """\
on: push
jobs:
  wheels:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v7
      - uses: owner/wheelset@v1
      - uses: actions/upload-artifact@v7
        with: { name: wheels, path: wheelhouse/*.whl }
"""
    config = f"""\
cpu = ["x86-64-v2"]
targets = ["native"]
[tool.wheelset.catalogue]
{NO_TOOLS}
[tool.cibuildwheel]
build = "cp311-manylinux*"
audit-command = ""
"""
    project = projects.make(tmp_path / "a", config=config, files={".github/workflows/a.yml": text})
    repositories.commit(project)
    action = f"--local-repository=owner/wheelset@v1={user.REPOSITORY}"
    options = {"env": containers.variables(), "workflow": "a.yml"}
    run = act.run(project, tmp_path / "run", act.TAG, tools, action, **options)
    assert run.results == {"wheels": "success"}, str(run)
    with zipfile.ZipFile(user.core_wheel(run.artifacts / "wheels")) as wheel:
        assert any("x86-64-v2" in name for name in wheel.namelist())


def test_argon2_adopts_it_with_one_line_and_one_table(tmp_path, tools, monkeypatch):
    monkeypatch.setitem(sdists.VERSIONS, "argon2-cffi-bindings", "26.2.0")
    project = sdists.download("argon2-cffi-bindings", tmp_path)
    path = project / ".github/workflows/wheels.yml"
    path.write_text(re.sub("pypa/cibuildwheel@.*", "owner/wheelset@v1", path.read_text(), count=1))
    with (project / "pyproject.toml").open("a") as pyproject:
        pyproject.write('\n[tool.wheelset]\ncpu = ["x86-64-v3"]\n')
    repositories.commit(project)
    user.run("git", "tag", "26.2.0", cwd=project)

    # Unlike manylinux, the image has no network, no uv and one Python.
    wheels = tmp_path / "wheels"
    needs = tomllib.loads((project / "pyproject.toml").read_text())["build-system"]["requires"]
    user.run(sys.executable, "-m", "pip", "download", f"--dest={wheels}", "cffi", *needs)
    variables = containers.variables() | {
        "CIBW_BUILD": "cp311-manylinux*",
        "CIBW_ENVIRONMENT": "UV_NO_INDEX=1 UV_OFFLINE=1 UV_FIND_LINKS=/wheels,/more",
        "CIBW_DEPENDENCY_VERSIONS": "latest",
        "RUNNER_ENVIRONMENT": "github-hosted",
    }
    variables["CIBW_CONTAINER_ENGINE"] += (
        f"; create_args: --volume={wheels}:/more:ro --volume={on_demand.uv()}:/usr/bin/uv:ro"
    )
    setup_uv = re.search(r"astral-sh/setup-uv@\w+", path.read_text())[0]
    options = ["--job=wheels", "--matrix=os:ubuntu-22.04"]
    options.append(f"--local-repository=owner/wheelset@v1={user.REPOSITORY}")
    options.append(f"--local-repository={setup_uv}={tmp_path / 'run/actions/cache'}")
    run = act.run(
        project, tmp_path / "run", act.TAG, tools, *options, env=variables, workflow=path.name
    )
    assert run.results == {"wheels": "success"}, str(run)
    assert "lib.ARGON2_VERSION_NUMBER" in run.logs["wheels"]
    (wheel,) = run.artifacts.glob("*/*.whl")
    python = user.install(tmp_path / "user", wheel)
    answer = user.run(python, "-m", "_argon2_cffi_bindings._wheelset", "--json").stdout
    assert json.loads(answer)["cpu"]["chosen"] == "x86-64-v3"
