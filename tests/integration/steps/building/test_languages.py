"""`setup` and the build containers provide Rust and Fortran, with stand-in package managers."""

import shutil
import sys
from pathlib import Path

import pytest

from support import projects, user
from wheelset.pipeline import release
from wheelset.steps.building import languages

pytestmark = [pytest.mark.compiler, user.needs_linux]


def stand_ins(directory, *names):
    """Programs that only note how they were called."""
    for name in names:
        (directory / name).unlink(missing_ok=True)
        (directory / name).write_text(f'#!/bin/sh\necho "{name} $*" >> {directory}/calls\n')
        (directory / name).chmod(0o755)
    (directory / "calls").touch()


@pytest.mark.parametrize("commands", [["gfortran -c kernel.F90"], []], ids=["built", "unused"])
def test_setup_installs_fortran_only_if_the_build_needs_it(tmp_path, commands):
    project = projects.make(tmp_path / "project", commands=commands, files={"kernel.F90": "end"})
    (tools := tmp_path / "bin").mkdir()
    for path in Path("/usr/bin").iterdir():
        if "fortran" not in path.name:
            (tools / path.name).symlink_to(path)
    stand_ins(tools, "apt-get", "sudo")
    script = """\
import sys
from pathlib import Path
from wheelset.pipeline import provision, release
provision._install_privately = lambda name, tool: None
provision.install_languages(release.prepare(Path(sys.argv[1])))"""
    env = {"PATH": str(tools), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    user.run(sys.executable, "-c", script, project, env=env)
    assert ("gfortran" in (tools / "calls").read_text()) == bool(commands)


def test_a_build_that_lacks_a_compiler_names_setup(tmp_path):
    backend = """\
import os
def build_wheel(*arguments, **options):
    os._exit(os.system("PATH=/absent gfortran -c a.f90") >> 8)
"""
    project = projects.make(tmp_path, config="sdist = false", files={"backend.py": backend})
    assert "`wheelset setup` installs" in user.release(project, code=2).stderr


@pytest.mark.parametrize(
    ("present", "calls"),
    [
        (["dnf"], "dnf install -y cargo\ndnf install -y gcc-gfortran\n"),
        (["apk", "gfortran"], "apk add cargo\n"),
        (["yum", "cargo", "gfortran"], ""),
        ([], ""),
    ],
)
def test_a_container_gets_the_compilers_that_it_lacks(tmp_path, present, calls):
    project = projects.make(tmp_path / "project", files={"Cargo.toml": "", "a.f": ""})
    stand_ins(tmp_path, *present)
    command = languages.for_containers(release.prepare(project))
    user.run(shutil.which("sh"), "-ec", command, env={"PATH": str(tmp_path)})
    assert (tmp_path / "calls").read_text() == calls
    assert not languages.for_containers(release.prepare(projects.make(tmp_path / "plain")))
