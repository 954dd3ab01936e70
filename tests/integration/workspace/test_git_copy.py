"""Some projects pack `.git` into their sdist, so the build's copy must stand by itself."""

import os
import shutil

from support import projects, repositories, user
from wheelset.workspace import git


def test_the_copy_has_the_history_and_no_path_of_this_machine(tmp_path):
    original, copy = projects.make(tmp_path / "original"), tmp_path / "copy"
    repositories.commit(original)
    copy.mkdir()
    git.attach(original, copy)
    shutil.rmtree(original, ignore_errors=True)
    user.run("git", "cat-file", "-e", "HEAD:kernel.c", cwd=copy)
    own = os.fsencode(tmp_path.name)
    assert [path for path in copy.rglob("*") if path.is_file() and own in path.read_bytes()] == []
