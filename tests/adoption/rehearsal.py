"""The manual workflow that releases llama-cpp-python on every runner, and publishes nothing.

`python tests/adoption/rehearsal.py write` makes it from the workflow that wheelset generates for
that project. Its jobs run `rehearsal.py unpack` in place of checking the project out.
"""

import re
import shutil
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from support import sdists

WORKFLOW = sdists.ADOPTION.parents[1] / ".github/workflows/llama-cpp-python.yml"
TOOL = ".nox/tool"
"""Where the jobs check wheelset out. No build sees that directory."""
CONFIG = f"""\
gpu = ["cuda", "vulkan", "metal"]
ci = {{ file = "{WORKFLOW.name}", pull-requests = "none", requirement = "./{TOOL}" }}
"""
CHECKOUT = f"""\
          path: {TOOL}
      - run: python {TOOL}/tests/adoption/rehearsal.py unpack
"""


def unpack(directory):
    with tempfile.TemporaryDirectory() as scratch:
        root = sdists.adopt("llama-cpp-python", scratch, CONFIG)
        # As plain files, the source is the same on every runner, whatever git's settings are.
        ignored = shutil.ignore_patterns(".git", ".github")
        shutil.copytree(root, directory, ignore=ignored, dirs_exist_ok=True)


def text():
    from support import user

    with tempfile.TemporaryDirectory() as directory:
        unpack(directory)
        user.wheelset("ci", cwd=directory)
        generated = Path(directory, ".github/workflows", WORKFLOW.name).read_text("utf-8")
    edits = {
        r"\A# .*": "# Written by tests/adoption/rehearsal.py.",
        r"name: Release": "name: llama-cpp-python",
        r"  push:\n    tags: .*\n": "",
        r" +submodules: recursive\n": CHECKOUT,
        # A runner's own Python may be too old, or lack certificates.
        r"(.* unpack\n)(.*setup-python.*\n.*\n.*\n)": r"\2\1",
        r" +- run: nox --session workflow -- --check\n": "",
        r"(?s)\n  # This job can upload.*": "",
    }
    for pattern, replacement in edits.items():
        generated, count = re.subn(pattern, replacement, generated)
        assert count, pattern
    return generated


if __name__ == "__main__":
    if sys.argv[1:] == ["unpack"]:
        unpack(Path.cwd())
    elif sys.argv[1:] == ["write"]:
        WORKFLOW.write_text(text(), "utf-8")
    else:
        sys.exit(__doc__)
