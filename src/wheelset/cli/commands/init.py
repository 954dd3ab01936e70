"""`wheelset init`."""

import argparse

from wheelset.cli.commands import add_project

EXAMPLES = """\
It writes a [tool.wheelset] table, a starter check, the noxfile lines and the release workflow, and
leaves alone whichever of these the project has.

examples:
  wheelset init
  wheelset init bindings/python"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_project(parser)


def run(arguments: argparse.Namespace) -> None:
    from wheelset.cli import init
    from wheelset.system import console

    console.start()
    changed = init.adopt(arguments.project)
    for path in changed:
        print(f"wrote {path}")
    if changed:
        print("Next, make the check compute something, and run `nox -s setup release`.")
    else:
        print("Nothing to do: the project is set up.")
