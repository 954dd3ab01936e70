"""The subcommands. Each has `EXAMPLES`, `add_arguments(parser)` and `run(arguments)`.

`run` prints its result and raises a `WheelsetError` to fail. It imports what only it needs, so
that `--help` stays quick.
"""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from wheelset.workspace.state import Workspace


def add_project(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "project",
        nargs="?",
        type=Path,
        default=Path(),
        metavar="PROJECT",
        help="the directory with pyproject.toml (default: this one)",
    )


def add_builder(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--builder", choices=("host", "cibuildwheel"), help="in place of the config's builder"
    )


def add_plan_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--platform",
        action="append",
        default=[],
        metavar="NAME",
        help="a platform to release for, in place of the config's; may be repeated",
    )
    add_builder(parser)
    parser.add_argument(
        "--python",
        action="append",
        default=[],
        metavar="VERSION",
        help="a Python to release for, such as 3.12 or its path; may be repeated",
    )


def workspace(arguments: argparse.Namespace) -> "Workspace":
    """What `add_project` and `add_plan_options` ask for."""
    from wheelset.pipeline import release

    return release.prepare(
        arguments.project, None, arguments.platform, arguments.builder, arguments.python
    )
