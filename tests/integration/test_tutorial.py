"""The tutorial, followed to the letter with the tool installed from its own wheel."""

import os
import re
import sys
import sysconfig

import pytest

from support import user
from support.user import REPOSITORY, needs_qemu, run
from wheelset.formats import release_json

pytestmark = [pytest.mark.compiler, pytest.mark.emulator, needs_qemu]


def test_a_new_user_follows_the_tutorial(tmp_path):
    user.pip(sys.executable, "install", "--no-deps", "--target", tmp_path / "tool", REPOSITORY)
    variables = {
        "PYTHONPATH": str(tmp_path / "tool"),
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]),
    }
    directory = tmp_path / "squares"
    directory.mkdir()
    page = (REPOSITORY / "docs/tutorial.md").read_text()
    output = ""
    for language, text in re.findall(r"^```(\w+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        if language == "sh":
            # `setup` would install system packages if any were missing.
            script = text.replace("-s setup release", "-s release")
            output += run("bash", "-ec", script, cwd=directory, env=variables).stdout
        else:
            (directory / text.split()[1]).write_text(text)

    assert "not x86-64: " in output
    assert output.endswith("14\n")
    release = release_json.read(directory / "dist")
    assert not release.failures + release.blockers
    assert "total" in release.families[0].samples["x86-64"]
    run("wheelset", "ci", "--check", cwd=directory, env=variables)
