"""`wheelset schema`."""

import argparse

EXAMPLES = """\
examples:
  wheelset schema > wheelset.schema.json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(arguments: argparse.Namespace) -> None:
    from wheelset.planning import schema

    print(schema.as_json().decode(), end="")
