"""`wheelset publish` against pypiserver on loopback."""

import importlib.metadata
import os
import shutil
import signal
import subprocess
import sys

import msgspec
import pytest
from msgspec.structs import replace
from packaging.utils import canonicalize_name

from support import index, offered, user
from wheelset.cli import main as cli
from wheelset.formats import release_json, wheels
from wheelset.system import files, process

pytestmark = [pytest.mark.compiler, user.needs_linux]

FILES = 10  # three backends with their placeholders, the selector's two, the core and the sdist


@pytest.fixture(autouse=True)
def _no_real_login(monkeypatch):
    for name in os.environ:
        if name.startswith(("UV_PUBLISH", "GITHUB_", "ACTIONS_", "GITLAB_", "BUILDKITE", "CIRCLE")):
            monkeypatch.delenv(name)


@pytest.fixture
def dist(tmp_path_factory, tmp_path):
    return shutil.copytree(offered.dist(tmp_path_factory), tmp_path / "my dist [é]")


@pytest.fixture
def server(tmp_path):
    with index.serve(tmp_path / "index") as running:
        yield running


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr("wheelset.steps.publish.retry.sleep", taken.append)
    return taken


@pytest.fixture
def publish(dist, server, pauses, monkeypatch, capsys):
    """Run the command in this process, where pauses take no time. Returns all that it printed."""

    def run(*arguments, code=0, variables=None):
        variables = variables or server.variables
        assert "//127.0.0.1:" in variables["WHEELSET_INDEX"]
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        status = cli.main(["publish", str(dist), *arguments])
        printed = "".join(capsys.readouterr())
        assert status == code, printed
        return printed

    return run


def names(dist, *roles):
    return {each.filename for each in release_json.read(dist).artifacts if each.role in roles}


def assert_consistent(server, dist):
    """Whatever the index offers can be installed, and nobody has to compile."""
    present = set(server.files)
    needed = set()
    for role in ("backend", "placeholder", "selector", "core", "sdist"):
        assert not present & names(dist, role) or needed <= present
        needed |= names(dist, role)
    assert present <= needed


def assert_complete(server, dist):
    assert len(server.files) == FILES
    assert_consistent(server, dist)
    for name in server.files:
        assert files.sha256(server.directory / name) == files.sha256(dist / name)


def edit_record(dist, **changes):
    (dist / release_json.FILENAME).write_bytes(
        msgspec.json.encode(replace(release_json.read(dist), **changes))
    )


def replace_core(dist, name=None, members=None):
    """Change the core wheel as if the gate had passed it so."""
    core = user.core_wheel(dist)
    contents = wheels.unpack(core, dist.parent / "unpacked") | (members or {})
    core.unlink()
    path = dist / (name or core.name)
    wheels.pack(path, contents)
    new = release_json.Artifact(path.name, "core", files.sha256(path), path.stat().st_size)
    artifacts = [new if each.role == "core" else each for each in release_json.read(dist).artifacts]
    edit_record(dist, artifacts=artifacts)


def test_the_packages_of_the_publishing_job_are_enough(server, dist):
    lines = (user.REPOSITORY / "build/publish/requirements.txt").read_text().splitlines()
    locked = {"wheelset", *(line.partition("==")[0] for line in lines)}
    absent = [
        module
        for module, names in importlib.metadata.packages_distributions().items()
        if locked.isdisjoint(map(canonicalize_name, names))
    ]
    assert "nox" in absent
    code = f"import sys; sys.modules.update(dict.fromkeys({absent})); import wheelset.__main__"
    user.run(sys.executable, "-c", code, "publish", dist, env=server.variables)
    assert_complete(server, dist)


def test_only_the_release_is_uploaded_and_only_once(publish, server, dist):
    (dist / "wheelset-0.1-py3-none-any.whl").write_bytes(b"another project's")
    assert publish("--dry-run").count("would upload") == FILES
    assert not server.files
    assert "sample 1.0 is complete" in publish()
    assert_complete(server, dist)
    assert server.uploads[-2:] == [user.core_wheel(dist).name, "sample-1.0.tar.gz"]
    assert publish().count("already there") == FILES
    assert len(server.uploads) == FILES


def test_a_run_that_is_killed_after_each_file_never_leaves_a_core_without_backends(server, dist):
    runs = []
    server.after = lambda name: os.killpg(runs[-1].pid, signal.SIGKILL)
    for count in range(1, FILES + 1):
        command = [sys.executable, "-m", "wheelset", "publish", dist]
        variables = os.environ | server.variables
        runs.append(subprocess.Popen(command, env=variables, start_new_session=True))
        assert runs[-1].wait(120) == -signal.SIGKILL
        assert len(server.files) == count
        assert_consistent(server, dist)
    user.wheelset("publish", dist, env=server.variables)
    assert_complete(server, dist)


@pytest.mark.parametrize("status", [429, 500])
def test_a_busy_index_is_waited_for(publish, server, dist, pauses, status):
    asked = []

    def twice(name):
        asked.append(name)
        assert_consistent(server, dist)
        return status if asked.count(name) <= 2 else None

    server.before = server.reading = twice
    publish()
    assert_complete(server, dist)
    assert pauses == [0.5, 1] * (FILES + 5)


@pytest.mark.parametrize(("status", "tries"), [(429, 3), (500, 3), (400, 1), (413, 1)])
def test_a_failed_backend_holds_the_core_back_until_a_second_run(
    publish, server, dist, pauses, status, tries
):
    last = sorted(names(dist, "backend"))[-1]
    server.before = lambda name: status if name == last else None
    said = publish("--retries=2", code=1)
    assert f"{last} was not uploaded" in said and str(status) in said
    assert len(pauses) == tries - 1
    assert set(server.files) < names(dist, "backend")
    server.before = lambda name: None
    publish()
    assert_complete(server, dist)


def test_a_file_that_arrived_is_not_sent_again_when_the_answer_is_lost(publish, server, dist):
    server.after = lambda name: 502
    publish("--retries=0")
    assert_complete(server, dist)
    assert len(server.uploads) == FILES


def test_the_core_waits_until_the_index_lists_its_backends(publish, server, dist):
    server.reading = lambda path: 404 if "vulkan" in path else None
    assert "does not list sample_vulkan" in publish(code=1)
    assert set(server.files) == names(dist, "backend")


def test_a_file_that_the_index_damaged_holds_the_core_back(publish, server, dist):
    def damage(name):
        (server.directory / name).write_bytes(b"half")

    server.after = damage
    assert "another build" in publish(code=1)
    assert not set(server.files) & names(dist, "core")


@pytest.mark.parametrize("name", ["sample-1.0.tar.gz", "sample_cuda-1.0-cp39-abi3-win_amd64.whl"])
def test_a_file_of_another_build_stops_everything(publish, server, name):
    (server.directory / name).write_bytes(b"other bytes")
    (server.directory / "sample_cuda-1.0.1-py3-none-any.whl").write_bytes(b"another version")
    assert f"another build of this version:\n  {name}\nPublish" in publish(code=1)
    assert not server.uploads


def test_an_index_that_lists_no_hashes_is_compared_by_downloading(publish, server, dist, tmp_path):
    (tmp_path / "mirror/sample").mkdir(parents=True)
    copy = shutil.copy(dist / "sample-1.0.tar.gz", tmp_path / "mirror/sample")
    with index.serve_directory(tmp_path / "mirror") as url:
        assert "already there  sample-1.0.tar.gz" in publish("--dry-run", "--simple-url", url)
        os.truncate(copy, 10)
        assert "another build" in publish("--dry-run", "--simple-url", url, code=1)


def test_files_of_an_index_that_this_one_falls_back_on_do_not_count(publish, server, dist):
    with index.serve_directory(dist) as other:
        server.reading = lambda path: f"{other}{path[1:]}"
        assert publish("--dry-run").count("would upload") == FILES


def test_a_private_index_is_read_with_the_login(publish, server, dist):
    server.private = True
    publish()
    assert_complete(server, dist)


def test_an_index_that_is_down_is_an_error(publish, tmp_path):
    with index.serve(tmp_path / "gone") as gone:
        pass
    assert "cannot read" in publish(code=1, variables=gone.variables)


BAD_README = b"Metadata-Version: 2.1\nName: sample\nVersion: 1.0\n\n`unclosed\n"


@pytest.mark.parametrize(
    ("plant", "reason"),
    [
        (lambda d: edit_record(d, problems=["it crashed"]), "it crashed"),
        (lambda d: edit_record(d, allow_untested=["vulkan"]), "ran nowhere"),
        (lambda d: os.truncate(user.core_wheel(d), 99), "has changed since the gate"),
        (lambda d: (d / "sample-1.0.tar.gz").unlink(), "sample-1.0.tar.gz is missing"),
        (lambda d: replace_core(d, "sample-1.0-py3-none-linux_x86_64.whl"), "tag linux_x86_64"),
        (
            lambda d: replace_core(d, members={"big": os.urandom(1 << 20)}),
            "over the limit of 1 MiB",
        ),
        (
            lambda d: replace_core(d, members={"sample-1.0.dist-info/METADATA": BAD_README}),
            "render",
        ),
        (lambda d: edit_record(d, families=[]), "has no audit and no test result"),
    ],
    ids=["failed", "untested", "changed", "missing", "tag", "size", "description", "no results"],
)
def test_an_unfit_release_is_refused_before_any_upload(publish, server, dist, plant, reason):
    plant(dist)
    assert reason in publish("--size-limit=1", code=1)
    assert not server.files


def test_a_directory_without_a_release_is_wrong_usage(publish, dist):
    (dist / release_json.FILENAME).unlink()
    assert "make a release first" in publish(code=2)


def test_a_missing_login_is_named(publish, server):
    assert "Set UV_PUBLISH_TOKEN" in publish(code=1, variables={"WHEELSET_INDEX": server.url})


def test_a_token_is_on_no_command_line_and_in_no_message(publish, server, monkeypatch):
    lines, original = [], process.shell_line
    monkeypatch.setattr(process, "shell_line", lambda *a: lines.append(original(*a)) or lines[-1])
    server.tokens = {"another"}
    said = publish(code=1)
    assert "the token *** is not valid" in said
    assert any(" publish " in line for line in lines)
    assert index.TOKEN not in said + "".join(lines)
    with_login = server.url.replace("//", f"//me:{index.TOKEN}@")
    assert index.TOKEN not in publish("--index", with_login, code=2)


def test_trusted_publishing_covers_each_project_and_leaves_no_token(publish, dist, tmp_path):
    with index.serve(tmp_path / "secure", secure=True) as server:
        server.projects = {"sample", "sample-cuda", "sample-cuda-12", "sample-vulkan"}
        said = publish(code=1, variables=server.github_variables)
        assert "the token *** is not valid for sample-auto" in said
        assert not set(server.files) & names(dist, "core")
        server.projects.add("sample-auto")
        said += publish(variables=server.github_variables)
    assert_complete(server, dist)
    assert server.minted and not any(token in said for token in server.minted)
    assert server.tokens == {index.TOKEN}, "a minted token was not revoked"
