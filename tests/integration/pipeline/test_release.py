"""Whole releases of a small project: caching, failures, and the state that they leave."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import zipfile

import pytest

from support import projects, user
from support.user import needs_linux, needs_x86, release, run
from wheelset.system import files

pytestmark = [pytest.mark.compiler, needs_linux, needs_x86]

CONFIG = 'cpu = ["x86-64-v2"]\ntargets = ["native"]'
BASELINE = "--step=build-linux-x86_64-x86-64"
GIT = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]


def snapshot(directory, without=()):
    found = files.listing(directory).items()
    return {name: files.sha256(path) for name, path in found if not name.startswith(without)}


def ran(result):
    return re.findall(r"^(\S+): done in", result.stderr, re.MULTILINE)


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    directory = projects.make(
        tmp_path_factory.mktemp("released") / "my $project é", "linked", config=CONFIG
    )
    before = snapshot(directory)
    release(directory)
    assert snapshot(directory, without=("dist/", ".nox/")) == before, "the source was written to"
    return directory


@pytest.fixture
def project(released, tmp_path):
    """A project of the test's own that has been released."""
    return shutil.copytree(released, tmp_path / "project", symlinks=True)


def test_the_wheel_is_valid_installs_from_the_index_and_uninstalls_cleanly(released, tmp_path):
    dist = released / "dist"
    run(sys.executable, "-m", "twine", "check", "--strict", *dist.glob("*.whl"), *dist.glob("*.gz"))
    run(sys.executable, "-m", "wheel", "unpack", "-d", tmp_path, user.core_wheel(dist))  # RECORD
    run("sha256sum", "--check", "SHA256SUMS", cwd=dist)
    assert "manylinux" in user.core_wheel(dist).name

    index = ["--index-url", (dist / "simple").as_uri()]
    python = user.install(tmp_path / "env", "--isolated", *index, "sample")
    assert run(python, "-c", "import sample; print(sample.level())").stdout == "x86-64-v2\n"
    user.pip(python, "uninstall", "--yes", "sample")
    assert list((tmp_path / "env").glob("lib/*/site-packages/*")) == []


def test_equal_files_are_stored_once(released):
    names = zipfile.ZipFile(user.core_wheel(released / "dist")).namelist()
    (variant,) = (name for name in names if "x86-64-v" in name)
    assert variant.startswith("_wheelset_sample/variants/x86-64-v2/")


def test_nothing_runs_again_when_nothing_changed(released):
    before = snapshot(released / "dist")
    os.utime(released / "kernel.c")
    assert ran(release(released, env={"TERM_SESSION": "another"})) == []
    assert snapshot(released / "dist") == before


def test_no_change_is_missed(tmp_path):
    directory = projects.make(tmp_path / "p", config=CONFIG)
    compiler = tmp_path / "wrapper"
    compiler.write_text('#!/bin/sh\nexec cc "$@"\n')
    compiler.chmod(0o755)
    env = {"CC": str(compiler)}
    seen = []

    def build():
        assert ran(release(directory, BASELINE, env=env))
        (wheel,) = directory.glob(".nox/wheelset/steps/build*-x86-64/*.whl")
        seen.append(zipfile.ZipFile(wheel).read("sample/_core.abi3.so"))

    build()
    stat = (directory / "kernel.c").stat()
    edit(directory / "kernel.c", "0.5", "0.7")
    os.utime(directory / "kernel.c", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    build()
    env["CFLAGS"] = "-O0"
    build()
    edit(compiler, "cc", "cc -fstack-protector-all")
    build()
    edit(directory / "pyproject.toml", "check =", 'flags = ["-DSAMPLE_GPU"]\ncheck =')
    build()
    assert len(set(seen)) == 5


def test_a_variant_equal_to_a_lower_one_is_dropped(tmp_path):
    config = CONFIG + '\nvariants.v2.flags = ["-mno-sse3", "-mno-popcnt"]'
    directory = projects.make(tmp_path, config=config)
    assert "dropped x86-64-v2: its code is the same as x86-64's" in release(directory).stderr
    names = zipfile.ZipFile(user.core_wheel(directory / "dist")).namelist()
    assert not any(".x86-64-v" in name for name in names)


def test_a_failed_build_is_explained_and_leaves_the_last_release(project):
    before = snapshot(project / "dist")
    edit(project / "kernel.c", "double sum", "\n#ifdef __SSE4_2__\nnonsense;\n#endif\ndouble sum")
    error = release(project, code=1).stderr
    assert re.search(r"kernel\.c:\d+:\d+: error: .*nonsense", error)
    assert "variant x86-64-v2:" in error
    assert f"Repeat: wheelset release {project} --step build-linux-x86_64-x86-64-v2" in error
    assert snapshot(project / "dist") == before


@pytest.mark.parametrize("ending", [signal.SIGINT, getattr(signal, "SIGKILL", None)])
def test_an_interrupted_release_leaves_the_last_one_and_resumes(project, ending):
    (project / "dist" / "mine.txt").write_text("not wheelset's")
    before = snapshot(project / "dist")
    edit(project / "pyproject.toml", '"1.0"', '"1.1"')
    command = [sys.executable, "-m", "wheelset", "release", project]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as child:
        next(line for line in child.stderr if line.startswith("build-linux-x86_64-x86-64-v2 ..."))
        time.sleep(0.05)
        os.killpg(child.pid, ending)
        assert "Traceback" not in child.stderr.read()
    assert snapshot(project / "dist") == before

    steps = ran(release(project))
    assert "build-linux-x86_64-x86-64" not in steps
    assert user.core_wheel(project / "dist").name.startswith("sample-1.1-")
    assert (project / "dist" / "mine.txt").exists()


def test_two_releases_at_once_take_turns(project):
    edit(project / "kernel.c", "0.5", "0.25")
    command = [sys.executable, "-m", "wheelset", "release", project]
    children = [subprocess.Popen(command, stdout=subprocess.DEVNULL) for _ in range(2)]
    assert [child.wait() for child in children] == [0, 0]
    run("sha256sum", "--check", "SHA256SUMS", cwd=project / "dist")


def test_a_full_disk_leaves_the_last_release(project):
    """The gate's file system fills up: `dist` is a tmpfs with room for one release only."""
    size = sum(4096 + path.stat().st_size for path in files.listing(project / "dist").values())
    if run(
        "unshare", "-Urm", "mount", "-t", "tmpfs", "none", project / "dist", code=None
    ).returncode:
        pytest.skip("needs user namespaces")
    edit(project / "pyproject.toml", '"1.0"', '"1.1"')
    script = f"""
        cp -r dist old && mount -t tmpfs -o size={size} none dist && cp -r old/. dist && mv old ..
        "$0" -m wheelset release; echo "exit $?"; diff -r ../old dist
    """
    result = run("unshare", "-Urm", "sh", "-c", script, sys.executable, cwd=project)
    assert "No space left on device" in result.stderr
    assert "Traceback" not in result.stderr
    assert result.stdout == "exit 1\n"


@pytest.mark.parametrize(
    ("change", "env", "message"),
    [
        (None, {"CC": "gcc-99"}, "unknown C compiler 'gcc-99'. Did you mean 'gcc"),
        (('"x86-64-v2"', '"x86-64-v22"'), {}, "Did you mean 'x86-64-v2'?"),
        (("check =", 'gpu = ["cuda"]\ncatalogue.backends.cuda = '
          '{systems = ["linux"], install = "auto", tools = ["no-nvcc"]}\ncheck ='), {},
         "the cuda backend needs no-nvcc"),
        ("no native code", {}, "has no native code"),
    ],
)  # fmt: skip
def test_bad_input_stops_before_any_build(tmp_path, change, env, message):
    directory = projects.make(tmp_path, config=CONFIG)
    if isinstance(change, tuple):
        edit(directory / "pyproject.toml", *change)
    elif change:
        for path in directory.glob("*.c"):
            path.unlink()
    assert message in release(directory, code=2, env=env).stderr
    assert not (directory / ".nox/wheelset/steps").exists()


def test_a_check_that_users_could_not_run_on_their_gpus_is_refused(tmp_path):
    config = CONFIG + '\ngpu = ["opencl"]\ntest-requires = ["Py-Test>=1"]'
    directory = projects.make(tmp_path, config=config, files={"check.py": "import py_test.x\n"})
    assert "imports py-test, which users do not have" in release(directory, code=2).stderr


def test_an_optional_backend_without_its_toolchain_is_left_out_and_never_sought(tmp_path):
    config = f"""{CONFIG}
        gpu = ["vulkan"]
        backends.vulkan.optional = true
        catalogue.backends.vulkan = {{ systems = ["linux"], install = "always", tools = ["none"] }}
    """
    directory = projects.make(tmp_path, config=config)
    assert "vulkan is left out: the vulkan backend needs none" in release(directory).stdout
    assert (
        "sample-vulkan"
        not in (directory / ".nox/wheelset/logs/verify-linux-x86_64.log").read_text()
    )
    python = user.install(
        tmp_path / "env", "--no-index", "--find-links", directory / "dist", "sample"
    )
    assert run(python, "-c", "import sample; print(sample.level())").stdout == "x86-64-v2\n"


def test_the_projects_tests_never_write_to_its_source(tmp_path):
    config = CONFIG + '\ntest = "pytest --pyargs sample"\ntest-requires = ["pytest"]'
    tests = {"src/sample/test_it.py": "def test_it(): pass\n", "pytest.ini": "[pytest]\n"}
    directory = projects.make(tmp_path, config=config, files=tests)
    before = snapshot(directory)
    release(directory)
    assert snapshot(directory, without=("dist/", ".nox/")) == before


def test_without_an_emulator_its_targets_are_untested(tmp_path):
    tools = tmp_path / "bin"
    tools.mkdir()
    for name in ("cc", "gcc", "as", "ld", "sh", "mkdir"):
        (tools / name).symlink_to(shutil.which(name))
    directory = projects.make(
        tmp_path / "p", config=CONFIG.replace('"native"', '"native", "qemu:Nehalem"')
    )
    release(directory, env={"PATH": str(tools)})
    (family,) = json.loads((directory / "dist/release.json").read_text())["families"]
    assert {(cell["target"], cell["status"]) for cell in family["cells"]} == {
        ("native", "passed"),
        ("qemu:Nehalem", "untested"),
    }


def test_git_gives_the_version_and_submodules_but_is_never_written_to(tmp_path):
    library = tmp_path / "library"
    library.mkdir()
    (library / "note.txt").write_text("from the submodule\n")
    commands = [
        "git describe --tags --dirty > src/NAME_/v.txt",
        "cat vendor/note.txt *.gen >> src/NAME_/v.txt",
    ]
    files_ = {".gitignore": "*.gen\n*.log\n.nox\n", "a.gen": "generated\n", "big.log": ""}
    config = CONFIG + '\ninclude = ["*.gen"]'
    directory = projects.make(tmp_path / "p", config=config, commands=commands, files=files_)
    for repository in (library, directory):
        run("git", "init", "-q", cwd=repository)
        if repository == directory:
            run(
                "git",
                "-c",
                "protocol.file.allow=always",
                "submodule",
                "add",
                library,
                "vendor",
                cwd=directory,
            )
        run("git", "add", ".", cwd=repository)
        run(*GIT, "commit", "-qm", "first", cwd=repository)
    run("git", "tag", "v7", cwd=directory)
    before = snapshot(directory / ".git")

    release(directory, BASELINE)
    (wheel,) = directory.glob(".nox/wheelset/steps/build*-x86-64/*.whl")
    assert zipfile.ZipFile(wheel).read("sample/v.txt") == b"v7\nfrom the submodule\ngenerated\n"
    assert snapshot(directory / ".git") == before
    assert not (directory / ".nox/wheelset/source/big.log").exists()
    run(*GIT, "tag", "-a", "v8", "-m", "v8", cwd=directory)
    assert ran(release(directory, BASELINE))
