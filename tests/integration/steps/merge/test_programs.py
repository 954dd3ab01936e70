"""Programs in a wheel: their variants, the launcher, and running them on emulated CPUs."""

import importlib.util
import os
import shutil
import subprocess
import sys

import pytest

from support import projects, user
from support.user import REPOSITORY, needs_linux, needs_qemu, needs_x86, release, run
from wheelset.formats import launcher, manifest, release_json
from wheelset.planning import catalogue

pytestmark = [pytest.mark.compiler, pytest.mark.emulator, needs_linux, needs_x86, needs_qemu]

CONFIG = 'cpu = ["x86-64-v2"]\ntargets = ["native", "qemu:core2duo"]\nsdist = false\n'
MAIN = """\
#include <stdio.h>
#include <unistd.h>
const char *level(void);
double total(int);
int main(int count, char **words) {
    printf("%s %s %s %d\\n", level(), words[0], words[count - 1], getpid());
    return total(3) == 2.5 ? 7 : 1;
}
"""
SCRIPTS = "src/sample-1.0.data/scripts"
CHECK = """\
import subprocess
def check():
    return {"code": [subprocess.run(%s, shell=True).returncode]}
"""
IN_PACKAGE = "__import__('sample').__path__[0] + '/%s'"


def make(directory, commands, check, style="extension", config=CONFIG, **options):
    files = {"main.c": MAIN, "check.py": CHECK % check}
    return projects.make(directory, style, config=config, commands=commands, files=files, **options)


@pytest.fixture(scope="module")
def tool(tmp_path_factory):
    """A static program in a wheel that has nothing to import, installed."""
    directory = tmp_path_factory.mktemp("tool")
    commands = [
        f"rm src/*.so; mkdir -p {SCRIPTS}",
        f"COMPILE -static main.c kernel.c -o {SCRIPTS}/tool",
    ]
    config = CONFIG + 'test = "tool; test $? = 7"'
    release(make(directory / "project", commands, "'tool'", "bare", config))
    assert not release_json.read(directory / "project/dist").blockers
    return user.install(directory / "env", user.core_wheel(directory / "project/dist")).with_name(
        "tool"
    )


def test_the_launcher_becomes_the_best_variant_with_the_same_name_and_process(tool, tmp_path):
    (tmp_path / "alias").symlink_to(tool)
    child = subprocess.Popen([tmp_path / "alias", "a b"], stdout=subprocess.PIPE, text=True, env={})
    assert child.communicate()[0] == f"x86-64-v2 {tmp_path}/alias a b {child.pid}\n"
    assert child.returncode == 7


def test_the_launcher_obeys_the_loaders_variables(tool):
    assert run(tool, code=7, env={"WHEELSET_CPU": " SSE2 "}).stdout.startswith("x86-64 ")
    assert run(tool, code=7, env={"WHEELSET_DEBUG": "1"}).stderr.endswith("/tool.x86-64-v2\n")
    assert "must be one of x86-64, " in run(tool, code=126, env={"WHEELSET_CPU": "v9"}).stderr
    old = ["qemu-x86_64", "-cpu", "Nehalem", tool]
    assert "CPU lacks xsave avx" in run(*old, code=126, env={"WHEELSET_CPU": "avx"}).stderr


def test_a_launcher_that_is_copied_alone_says_what_it_needs(tool, tmp_path):
    shutil.copy(tool, tmp_path)
    assert "installed beside it" in run(tmp_path / "tool", code=126).stderr
    shutil.copy(f"{tool}.x86-64", tmp_path)
    assert run(tmp_path / "tool", code=7).stdout.startswith("x86-64 ")


def test_the_launcher_takes_a_blank_level_for_none_and_off_for_the_baseline(tool):
    assert run(tool, code=7, env={"WHEELSET_CPU": " "}).stdout.startswith("x86-64-v2 ")
    assert run(tool, code=7, env={"WHEELSET_CPU": "off"}).stdout.startswith("x86-64 ")


def test_the_launcher_runs_where_only_it_was_made_executable(tool, tmp_path):
    for path in tool.parent.glob("tool*"):
        shutil.copyfile(path, tmp_path / path.name)
        (tmp_path / path.name).chmod(0o640)
    (tmp_path / "tool").chmod(0o750)
    assert run(tmp_path / "tool", code=7).stdout.startswith("x86-64-v2 ")
    assert (tmp_path / "tool.x86-64-v2").stat().st_mode & 0o777 == 0o750


def test_the_launcher_runs_in_a_tree_of_links_into_a_store(tool, tmp_path):
    (tmp_path / "tree").mkdir()
    for number, path in enumerate(tool.parent.glob("tool*")):
        shutil.copy(path, tmp_path / str(number))
        (tmp_path / "tree" / path.name).symlink_to(f"../{number}")
    (tmp_path / "alias").symlink_to("tree/tool")
    for start in ("tree/tool", "alias"):
        assert run(tmp_path / start, code=7).stdout.startswith("x86-64-v2 ")


def test_a_program_that_breaks_only_on_an_old_cpu_fails_verify(tmp_path):
    plant = 'if (!__builtin_cpu_supports("popcnt")) return 0;'
    commands = ["COMPILE main.c kernel.c -o src/NAME_/tool"]
    error = release(make(tmp_path, commands, IN_PACKAGE % "tool", plant=plant), code=1).stderr
    assert "x86-64 on qemu:core2duo: wrong numbers" in error


def test_a_program_gets_the_libraries_of_its_level(tmp_path):
    commands = [
        "COMPILE -shared -xc /dev/null -Lsrc/NAME_/lib -Wl,--no-as-needed -lNAME_"
        " '-Wl,-rpath,$ORIGIN' -o src/NAME_/lib/libouter.so",
        "COMPILE main.c -Lsrc/NAME_/lib -lNAME_ '-Wl,-rpath,$ORIGIN/lib' -o src/NAME_/direct",
        "COMPILE main.c -Lsrc/NAME_/lib -Wl,--copy-dt-needed-entries,--no-as-needed -louter"
        " '-Wl,-rpath,$ORIGIN/lib' -o src/NAME_/both && patchelf --remove-needed libNAME_.so.1"
        " src/NAME_/both",
    ]
    release(make(tmp_path / "project", commands, IN_PACKAGE % "direct", "linked"))
    user.install(tmp_path / "env", user.core_wheel(tmp_path / "project/dist"))
    (package,) = tmp_path.glob("env/lib/*/site-packages/sample")
    for name in ("direct", "both"):
        result = run(package / name, code=7, env={"LD_DEBUG": "files"})
        assert result.stdout.startswith("x86-64-v2 ")
        assert f"calling init: {package}/lib/libsample.so.1\n" not in result.stderr
        assert run(package / name, code=7, env={"WHEELSET_CPU": "x86-64"}).stdout[:7] == "x86-64 "


def test_a_program_that_the_check_never_runs_is_untested(tmp_path):
    commands = [f"rm src/*.so; mkdir -p {SCRIPTS}", f"COMPILE main.c kernel.c -o {SCRIPTS}/tool"]
    release(make(tmp_path, commands, "'true'", "bare"))
    assert "x86-64-v2 in " in " ".join(release_json.read(tmp_path / "dist").blockers)


def test_a_program_refuses_a_cpu_below_the_baseline(tmp_path):
    commands = [f"rm src/*.so; mkdir -p {SCRIPTS}", f"COMPILE main.c kernel.c -o {SCRIPTS}/tool"]
    release(make(tmp_path, commands, "'tool'", "bare", CONFIG + 'baseline = "x86-64-v2"'))
    record = release_json.read(tmp_path / "dist")
    assert not record.blockers
    assert ("refused", "passed") in [(c.variant, c.status) for c in record.families[0].cells]


@pytest.mark.parametrize(
    "target",
    [
        target
        for target in catalogue.builtin().targets.values()
        if target.qemu and not target.emulator
    ],
)
def test_the_launcher_chooses_each_targets_level(target, tmp_path):
    entries = catalogue.builtin()
    arch = entries.levels[target.level].arch
    levels, aliases = manifest.levels(entries, entries.baseline(arch))
    described = manifest.Manifest(
        **dict.fromkeys(["name", "version", "build", "package", "directory"], "sample"),
        arch=arch,
        features=entries.features[arch],
        levels=levels,
        aliases=aliases,
        common=manifest.Layer(),
        variants=[],
    )
    path = tmp_path / "tool"
    path.write_bytes(launcher.make(described, "tool", [(name, name) for name in levels][::-1]))
    path.chmod(0o755)
    for name in levels:
        (tmp_path / name).write_text(f"#!/bin/sh\necho {name}\n")
    assert run(f"qemu-{arch}", "-cpu", target.qemu, path).stdout == f"{target.level}\n"


@pytest.mark.skipif(not importlib.util.find_spec("ziglang"), reason="needs ziglang")
def test_the_launchers_code_is_what_its_source_gives(tmp_path):
    source = REPOSITORY / "build" / "launcher"
    run("sh", source / "make.sh", tmp_path, env={"PYTHON": sys.executable})
    for name in os.listdir(tmp_path):
        assert (tmp_path / name).read_bytes() == (source / name).read_bytes()
    assert len(os.listdir(tmp_path)) == 2
