"""`wheelset tune`."""

import argparse
import json
import os
import sys
from pathlib import Path

from wheelset.cli.commands import add_builder, add_project
from wheelset.system.errors import UsageError

EXAMPLES = """\
It times the check file's benchmark() or, without one, the project's tests. A level is kept if it
beats the best kept level below it by more than the noise, or by `min-speedup` if that is set.
The gain is measured against the ordinary wheel.

examples:
  wheelset tune
  wheelset tune --write
  wheelset tune --cpu default --cpu x86-64-v4-vnni
  wheelset tune --against dist/old-1.0-cp312-cp312-manylinux_2_28_x86_64.whl"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_project(parser)
    parser.add_argument(
        "--write", action="store_true", help="set `cpu` in pyproject.toml, and update the workflow"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    parser.add_argument(
        "--cpu",
        action="append",
        default=[],
        metavar="LEVEL",
        help="a level to try, or `default`, in place of the config's; may be repeated",
    )
    add_builder(parser)
    parser.add_argument(
        "--rounds", type=int, metavar="N", help="default: 7, and up to 41 while a level is in doubt"
    )
    compared = parser.add_mutually_exclusive_group()
    compared.add_argument(
        "--against", type=Path, metavar="WHEEL", help="default: the project's wheel on pip's index"
    )
    compared.add_argument("--no-compare", action="store_true", help="fetch no published wheel")


def run(arguments: argparse.Namespace) -> None:
    from wheelset.ci import noxfile
    from wheelset.ci.github import generate
    from wheelset.cli.init import workflows
    from wheelset.pipeline import tune
    from wheelset.pipeline.tune import config, output
    from wheelset.steps.verify.wheel_set import Wheel
    from wheelset.system import console, files

    if arguments.rounds is not None and arguments.rounds < 3:
        raise UsageError("--rounds must be at least 3, or no spread can be seen")
    # A bad file is refused before the builds.
    against = Wheel.read(arguments.against).path if arguments.against else not arguments.no_compare
    console.start()
    root = arguments.project.resolve()
    paths = noxfile.at(root, root)
    request = tune.Request(
        root=root,
        builder=arguments.builder,
        against=against,
        rounds=arguments.rounds,
        for_workflow=any(each.runs_wheelset for each in workflows.read(paths.root)),
    )
    tuning = tune.run(request, arguments.cpu)
    levels = config.cpu(tuning.project, tuning.kept)
    if arguments.write:
        config.write(tuning.project, levels)
    if arguments.json:
        print(files.to_json(output.data(tuning, levels)).decode(), end="")
    else:
        lead = "Wrote to pyproject.toml" if arguments.write else "`--write` would set"
        print(f"{output.text(tuning)}\n\n{lead}: cpu = {json.dumps(levels)}")
    if arguments.write and generate.is_ours(paths):
        with console.quiet():
            generate.write(noxfile.find(root))
        print(f"{os.path.relpath(paths.workflow)} is up to date.", file=sys.stderr)
