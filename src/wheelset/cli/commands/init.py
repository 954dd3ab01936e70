"""`wheelset init`."""

import argparse
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from wheelset.cli.commands import add_project

EXAMPLES = """\
It writes a [tool.wheelset] table, a starter check, the noxfile lines, the release workflow and
.gitignore lines, and leaves alone whichever of these the project has. Where a workflow runs
cibuildwheel already, it shows the line to change there and writes no other.

examples:
  wheelset init
  wheelset init bindings/python"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_project(parser)


def run(arguments: argparse.Namespace) -> None:
    from wheelset.cli import init
    from wheelset.planning import project
    from wheelset.system import console

    console.start()
    adoption = init.adopt(arguments.project)
    for path in adoption.written:
        print(f"wrote {os.path.relpath(path)}")
    for note in adoption.notes:
        print(f"\n{note}")
    if adoption.written:
        check = project.load(arguments.project).config.check
        step = f"make {arguments.project / check} call your code, and " if check else ""
        print(f"\nNext, {step}run:")
        for command in ("setup", "release"):
            print(f"  {_spelt(command, arguments.project)}")
    elif not adoption.notes:
        print("Nothing to do: the project is set up.")


def _spelt(command: str, project: Path) -> str:
    """A command that works from this directory, also where wheelset is not on PATH."""
    program = ["wheelset"] if shutil.which("wheelset") else [sys.executable, "-m", "wheelset"]
    words = [*program, command, *([] if project == Path() else [str(project)])]
    return subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
