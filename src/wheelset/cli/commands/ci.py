"""`wheelset ci`."""

import argparse
from pathlib import Path

EXAMPLES = """\
examples:
  wheelset ci
  wheelset ci --check
  wheelset ci bindings/python"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "project",
        nargs="?",
        type=Path,
        metavar="PROJECT",
        help="the directory with pyproject.toml (default: the one that ./noxfile.py releases)",
    )
    parser.add_argument(
        "--check", action="store_true", help="write nothing; fail if the workflow is stale"
    )
    parser.add_argument(
        "--vendor",
        action="store_true",
        help="keep a wheel of this wheelset in the repository, even if its source looks public",
    )


def run(arguments: argparse.Namespace) -> None:
    from wheelset.ci import noxfile
    from wheelset.ci.github import generate
    from wheelset.system import console

    console.start()
    found = noxfile.find(arguments.project)
    if arguments.check:
        generate.check(found)
    else:
        generate.write(found, arguments.vendor)
    print(f"{found.workflow} is up to date")
