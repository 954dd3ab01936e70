"""The `wheelset` command. Each subcommand is a module of `commands`, imported on use."""

import argparse
import importlib
import io
import os
import sys
from collections.abc import Sequence

from wheelset import __version__
from wheelset.system.errors import UsageError, WheelsetError

COMMANDS = {
    "init": "add wheelset to a project",
    "plan": "show what a release would build and test",
    "tune": "time the CPU levels, and keep only those that pay",
    "release": "build, merge, audit, verify and gate; write dist/",
    "build": "stand in for cibuildwheel in a job: its wheels, with variants where they apply",
    "merge": "make one wheel from ordinary wheels that were built for several CPU levels",
    "audit": "check that any wheel uses only what its tag and a CPU level allow",
    "verify": "run any wheel on weaker CPUs, and on GPUs",
    "publish": "upload what passed the gate",
    "ci": "write the GitHub Actions release workflow",
    "setup": "install the compilers and emulators that a release uses",
    "doctor": "show this machine's CPU and GPUs",
    "develop": "install one CPU level of the project, editable, into this environment",
    "schema": "print the JSON Schema of [tool.wheelset]",
    "completion": "print a completion script for a shell",
}

EXAMPLES = """\
examples:
  wheelset init && wheelset release
  wheelset audit some_package-1.0-cp312-cp312-manylinux_2_28_x86_64.whl
  wheelset release --help

exit codes: 0 done, 1 a build or gate failed, 2 wrong usage or config"""

REPORTED = (WheelsetError, OSError, ModuleNotFoundError)
_DECODERS = {
    "iced_x86": "reading x86 code needs iced-x86 (built with Rust)",
    "capstone": "reading Arm code needs capstone (built with CMake and a C compiler)",
}


def make_parser(loaded: Sequence[str] = tuple(COMMANDS)) -> argparse.ArgumentParser:
    """The parser, with the arguments of the `loaded` commands."""
    parser = argparse.ArgumentParser(
        prog="wheelset",
        description="Release wheels that run on every CPU and use the best of each machine.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"wheelset {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(
            name, help=summary, description=summary, formatter_class=parser.formatter_class
        )
        if name in loaded:
            module = importlib.import_module(f"wheelset.cli.commands.{name}")
            command.epilog = module.EXAMPLES
            command.set_defaults(run=module.run)
            module.add_arguments(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # the locale's encoding may lack a character
        sys.stdout.reconfigure(errors="backslashreplace")
    argv = sys.argv[1:] if argv is None else argv
    arguments = make_parser(argv[:1]).parse_args(argv)
    try:
        arguments.run(arguments)
        sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`. Python would flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except REPORTED as error:
        return report(error)
    except KeyboardInterrupt:
        print("wheelset: interrupted", file=sys.stderr)
        return 130
    return 0


def report(error: Exception) -> int:
    """Print an error, and return the exit code for it."""
    if isinstance(error, ModuleNotFoundError):
        if error.name not in _DECODERS:
            raise error
        error = UsageError(
            f"{_DECODERS[error.name]}, which has no wheel for this machine. Run this on an x86-64 "
            "machine, as the generated workflow does, or install wheelset's `decoders` extra."
        )
    print(f"wheelset: error: {error}", file=sys.stderr)
    return error.exit_code if isinstance(error, WheelsetError) else 1
