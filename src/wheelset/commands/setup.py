"""`wheelset setup`."""

import argparse

from wheelset.commands import add_plan_options, add_project

EXAMPLES = """\
examples:
  wheelset setup
  wheelset setup --platform linux-aarch64"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_project(parser)
    add_plan_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from wheelset import console, release, setup

    console.start()
    setup.install(release.prepare(arguments.project, None, arguments.platform, arguments.builder))
