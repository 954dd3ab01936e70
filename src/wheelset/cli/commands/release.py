"""`wheelset release`."""

import argparse
from pathlib import Path

from wheelset.cli.commands import add_plan_options, add_project, workspace

EXAMPLES = """\
examples:
  wheelset release
  wheelset release --platform linux-aarch64
  wheelset release --python 3.12 --python 3.13
  wheelset release --step build-linux-x86_64-x86-64-v3
  wheelset release --join results.json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_project(parser)
    add_plan_options(parser)
    parser.add_argument(
        "--step",
        action="append",
        default=[],
        metavar="NAME",
        help="run only this step of `wheelset plan`; may be repeated",
    )
    parser.add_argument(
        "--join",
        action="append",
        default=[],
        type=Path,
        metavar="FILE",
        help="add what `wheelset verify --output` found on another machine to the release in dist/",
    )


def run(arguments: argparse.Namespace) -> None:
    from wheelset.pipeline import release
    from wheelset.system import console

    console.start()
    prepared = workspace(arguments)
    if arguments.join:
        from wheelset.steps import gate

        gate.join(gate.Inputs.of(prepared), arguments.join)
    else:
        console.expect(arguments.step or list(prepared.plan.steps))
        release.run(prepared, arguments.step)
