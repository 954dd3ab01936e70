"""`wheelset merge`."""

import argparse
import sys
import tempfile
from pathlib import Path

from wheelset.cli.commands import audit as audit_command
from wheelset.system.errors import GateError, UsageError

EXAMPLES = """\
The wheels must be of one project and version and have the same tags. The lowest is the baseline.
The result is audited. Run it with `wheelset verify` before you publish it.

examples:
  wheelset merge x86-64=plain/fast-1.0-cp312-cp312-linux_x86_64.whl \\
    x86-64-v3=avx2/fast-1.0-cp312-cp312-linux_x86_64.whl --output-dir dist"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "wheels",
        nargs="+",
        type=_level_and_wheel,
        metavar="LEVEL=WHEEL",
        help="a CPU level, and the ordinary wheel that was built for it",
    )
    parser.add_argument(
        "--output-dir", type=Path, required=True, metavar="DIR", help="where to write the wheel"
    )
    parser.add_argument(
        "--package", metavar="NAME", help="the import name that gets `_wheelset` (default: found)"
    )
    parser.add_argument("--preset", default="flags", metavar="NAME", help="as in the config")
    parser.add_argument(
        "--fp-contract", action="store_true", help="let levels with FMA round differently"
    )
    for name in ("use-baseline", "linked-only"):
        parser.add_argument(
            f"--{name}",
            action="append",
            default=[],
            metavar="GLOB",
            help="as in the config; may be repeated",
        )
    parser.add_argument(
        "--exempt",
        action="append",
        default=[],
        type=audit_command.exemption,
        metavar="FILE[:SYMBOL]",
        help="as for `wheelset audit`; may be repeated",
    )


def _level_and_wheel(text: str) -> tuple[str, Path]:
    level, _, path = text.partition("=")
    if not level or not path:
        raise argparse.ArgumentTypeError(f"{text!r} is not LEVEL=WHEEL, as in x86-64-v3=a.whl")
    return level, Path(path).expanduser()  # not every shell expands a ~ after =


def run(arguments: argparse.Namespace) -> None:
    from wheelset.planning import validation
    from wheelset.planning.catalogue import builtin
    from wheelset.steps.audit.standalone import audit
    from wheelset.steps.merge import family, standalone
    from wheelset.system import console, files

    console.start()
    catalogue = builtin().with_levels(level for level, _ in arguments.wheels)
    preset = catalogue.presets[validation.resolve("preset", arguments.preset, catalogue.presets)]
    settings = family.Settings(
        catalogue=catalogue,
        preset=preset,
        package=arguments.package,
        use_baseline=arguments.use_baseline,
        linked_only=(*preset.linked_only, *arguments.linked_only),
        tolerance=preset.tolerance,
    )
    with tempfile.TemporaryDirectory() as name:
        scratch, out = Path(name, "scratch"), files.empty_directory(Path(name, "out"))
        fp_contract = arguments.fp_contract or preset.fp_contract
        merged = standalone.merge(arguments.wheels, settings, fp_contract, scratch, out)
        target = arguments.output_dir / merged.core
        if target.exists() and any(target.samefile(path) for _, path in arguments.wheels):
            raise UsageError(f"{target} is one of the given wheels; choose another --output-dir")
        if failures := audit(out / merged.core, None, arguments.exempt).failures:
            raise GateError("\n  ".join(["the merged wheel failed the audit:", *failures]))
        files.copy(out / merged.core, target)
    for level, reason in merged.left_out.items():
        print(f"{level} is left out: {reason}")
    if catalogue.level_features(baseline := merged.variants[0].level):
        print(f"The baseline is {baseline}: older CPUs get an ImportError.", file=sys.stderr)
    print(target)
