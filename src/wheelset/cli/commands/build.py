"""`wheelset build`."""

import argparse
import os
from pathlib import Path

from wheelset.system.errors import UsageError

EXAMPLES = """\
It takes cibuildwheel's options, config files and CIBW_ variables, and makes the same wheels. Those
that this machine can test get the variants of [tool.wheelset]; the others stay ordinary.

examples:
  wheelset build
  wheelset build --only cp312-manylinux_x86_64 --output-dir dist
  wheelset build --archs all --print-build-identifiers"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "package",
        nargs="?",
        type=Path,
        default=Path(),
        metavar="PACKAGE",
        help="the project's directory, or an sdist (default: this directory)",
    )
    parser.add_argument("--platform", help="cibuildwheel's, such as linux or pyodide")
    parser.add_argument("--archs", help="the architectures to build for")
    parser.add_argument(
        "--enable", action="append", default=[], metavar="GROUP", help="more builds, such as pypy"
    )
    parser.add_argument("--only", metavar="IDENTIFIER", help="build this one wheel")
    parser.add_argument("--config-file", default="", metavar="FILE", help="cibuildwheel's config")
    parser.add_argument(
        "--output-dir",
        type=Path,
        default=Path(os.environ.get("CIBW_OUTPUT_DIR", "wheelhouse")),
        metavar="DIR",
        help="where to put the wheels (default: wheelhouse)",
    )
    parser.add_argument(
        "--print-build-identifiers", action="store_true", help="list the planned wheels, and exit"
    )
    parser.add_argument("--allow-empty", action="store_true", help="pass if nothing is selected")
    parser.add_argument(
        "--setup", action="store_true", help="first install what `wheelset setup` would"
    )


def run(arguments: argparse.Namespace) -> None:
    from wheelset.pipeline import provision, stand_in
    from wheelset.system import console

    console.start()
    given = {name: getattr(arguments, name) for name in ("platform", "archs", "only")}
    options = [f"--{name}={value}" for name, value in given.items() if value]
    options += [f"--enable={group}" for group in arguments.enable]
    with stand_in.package_directory(arguments.package) as (root, top):
        inputs = (root, top, options, arguments.config_file, arguments.output_dir)
        workspace = stand_in.prepare(*inputs)
        if arguments.print_build_identifiers:
            for identifier in workspace.plan.identifiers:
                print(identifier)
        elif workspace.plan.identifiers:
            if arguments.setup:
                provision.install(workspace)
                workspace = stand_in.prepare(*inputs)  # an emulator may have come
            print(*stand_in.run(workspace), sep="\n")
        elif not arguments.allow_empty:
            raise UsageError("no build is selected; pass --allow-empty if that is expected")
