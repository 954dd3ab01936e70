"""`wheelset doctor`."""

import argparse
import json
import textwrap

import msgspec

from wheelset import catalogue
from wheelset.loader import cpu

EXAMPLES = """\
examples:
  wheelset doctor
  wheelset doctor --json > machine.json
  python -m PACKAGE._wheelset --machine machine.json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print the profile as JSON")


def run(arguments: argparse.Namespace) -> None:
    entries = catalogue.builtin()
    machine = cpu.probe(msgspec.to_builtins(entries.features).get(cpu.architecture(), {}))
    if arguments.json:
        print(json.dumps(machine, indent=2))
        return
    present = machine["cpu"]["features"]
    print(f"{machine['os']} on {machine['arch']}")
    print(textwrap.fill(f"CPU features: {' '.join(present)}", 100, subsequent_indent="  "))
    for level in entries.levels_of(machine["arch"]):
        lacking = [name for name in entries.level_features(level) if name not in present]
        print(f"  {level:<18}", f"lacks {', '.join(lacking)}" if lacking else "runs")
