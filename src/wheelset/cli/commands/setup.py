"""`wheelset setup`."""

import argparse

from wheelset.cli.commands import add_plan_options, add_project, workspace

EXAMPLES = """\
examples:
  wheelset setup
  wheelset setup --platform linux-aarch64"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_project(parser)
    add_plan_options(parser)


def run(arguments: argparse.Namespace) -> None:
    from wheelset.pipeline import provision
    from wheelset.system import console

    console.start()
    prepared = workspace(arguments)
    provision.install(prepared, makes_sdist=prepared.project.config.sdist)
    provision.for_publishing()
