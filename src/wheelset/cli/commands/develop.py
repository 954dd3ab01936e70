"""`wheelset develop`."""

import argparse
from pathlib import Path

from wheelset.cli.commands import add_project

EXAMPLES = """\
It builds the project as a release builds that level, and installs it as `pip install -e` would,
with PACKAGE._wheelset. Run it again after you change native code. `pip uninstall` removes it.

examples:
  wheelset develop
  wheelset develop --cpu x86-64
  wheelset develop bindings/python --python .venv/bin/python"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_project(parser)
    parser.add_argument(
        "--cpu", metavar="LEVEL", help="default: the level that the release would choose here"
    )
    parser.add_argument(
        "--python",
        type=Path,
        metavar="PATH",
        help="the Python to install into (default: the active environment's, else wheelset's own)",
    )


def run(arguments: argparse.Namespace) -> None:
    from wheelset.steps.building import editable
    from wheelset.system import console

    console.start()
    workspace, level = editable.prepare(arguments.project, arguments.cpu)
    python = editable.interpreter(arguments.python)
    with console.step("develop", workspace.work.log("develop")):
        name = editable.install(workspace, level, python)
    print(f"installed {name} for {level}, editable, into {python}")
