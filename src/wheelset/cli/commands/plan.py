"""`wheelset plan`."""

import argparse

import msgspec

from wheelset.cli.commands import add_plan_options, add_project, workspace
from wheelset.planning.plan import Plan

EXAMPLES = """\
examples:
  wheelset plan
  wheelset plan --workflow
  wheelset plan --platform linux-aarch64 --json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_project(parser)
    add_plan_options(parser)
    parser.add_argument(
        "--workflow", action="store_true", help="show the plan of the generated workflow"
    )
    parser.add_argument("--json", action="store_true", help="print the whole plan as JSON")


def run(arguments: argparse.Namespace) -> None:
    from wheelset.ci import overview
    from wheelset.pipeline import release

    prepared = (
        release.prepare_workflow(arguments.project) if arguments.workflow else workspace(arguments)
    )
    if arguments.json:
        print(msgspec.json.format(msgspec.json.encode(prepared.plan)).decode())
        return
    if arguments.workflow:
        print(*overview.lines(prepared.project, prepared.plan), "", sep="\n")
    show(prepared.plan)


def show(made: Plan) -> None:
    print(made.project)
    for platform in made.platforms.values():
        print(f"\n{platform.name} ({'cross' if platform.cross else platform.builder})")
        for variant in platform.variants.values():
            switched_on = [key for key, value in variant.options.defines.items() if value is True]
            words = [*variant.options.flags, *switched_on]
            if platform.gpu_only and not variant.backend:
                words = ["the Python files of a backend's build"]
            against = f" (against {variant.version})" if variant.version else ""
            print(f"  {variant.name:<18} {' '.join(words)}{against}")
        for name, reason in platform.left_out.items():
            print(f"  {name:<18} left out: {reason}")
        print(f"  targets: {'  '.join(platform.targets)}")
        if builds := platform.identifiers or made.scope.pythons:
            print(f"  builds: {'  '.join(builds)}")
    for each in made.ordinary.values():
        print(f"\n{each.tag} (ordinary wheels: {each.reason})")
        print(f"  builds: {'  '.join(each.identifiers)}")
    for name, reason in made.left_out.items():
        print(f"\n{name} is left out: {reason}")
    print("\nsteps", *made.steps, sep="\n  ")
