"""`wheelset plan`."""

import argparse

import msgspec

from wheelset.cli.commands import add_plan_options, add_project
from wheelset.planning import plan, project
from wheelset.system import host

EXAMPLES = """\
examples:
  wheelset plan
  wheelset plan --platform linux-aarch64 --json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_project(parser)
    add_plan_options(parser)
    parser.add_argument("--json", action="store_true", help="print the whole plan as JSON")


def run(arguments: argparse.Namespace) -> None:
    loaded = project.load(arguments.project)
    made = plan.make(loaded, host.platform(), arguments.platform, arguments.builder)
    if arguments.json:
        print(msgspec.json.format(msgspec.json.encode(made)).decode())
        return
    print(made.project)
    for platform in made.platforms.values():
        print(f"\n{platform.name} ({'cross' if platform.cross else platform.builder})")
        for variant in platform.variants.values():
            switched_on = [key for key, value in variant.options.defines.items() if value is True]
            print(f"  {variant.name:<18} {' '.join([*variant.options.flags, *switched_on])}")
        for name, reason in platform.left_out.items():
            print(f"  {name:<18} left out: {reason}")
        print(f"  targets: {'  '.join(platform.targets)}")
    print("\nsteps", *made.steps, sep="\n  ")
