"""`wheelset verify`."""

from __future__ import annotations

import argparse
import tempfile
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING

from wheelset.planning.config import Config
from wheelset.system.errors import GateError, UsageError

if TYPE_CHECKING:
    from wheelset.formats.results.verify import Verified, WheelVerdict
    from wheelset.steps.verify.wheel_set import WheelSet


EXAMPLES = """\
examples:
  wheelset verify some_package-1.0-cp312-cp312-manylinux_2_28_x86_64.whl --check check.py
  wheelset verify WHEEL --check check.py --target qemu:Opteron_G4 --target qemu:Haswell,-fma
  wheelset verify dist --target cuda --use-installed --output results.json"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("wheel", type=Path, metavar="WHEEL", help="any wheel, or a release's dist directory")
    add(
        "--check",
        type=Path,
        metavar="FILE",
        help="a Python file whose check() returns {name: [numbers]} "
        "(default: the one in the wheel, or else only import the package)",
    )
    add(
        "--target",
        action="append",
        default=[],
        metavar="NAME",
        help="a target of the catalogue, or qemu:MODEL; may be repeated (default: all that suit)",
    )
    add(
        "--skip-target",
        action="append",
        default=[],
        metavar="NAME",
        help="a target to leave out; may be repeated",
    )
    add(
        "--ordinary",
        type=Path,
        metavar="WHEEL",
        help="the project's wheel as built without wheelset, whose results and modules must agree",
    )
    add("--test", metavar="COMMAND", help="a test command; {project} is a copy of this directory")
    add(
        "--requires",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="a package that the check or the tests need; may be repeated",
    )
    add(
        "--tolerance",
        action="append",
        default=[],
        type=_tolerance,
        metavar="NAME=NMSE",
        help="the largest error of the floats under a name or glob of the check; may be repeated",
    )
    add(
        "--skip-import",
        action="append",
        default=[],
        metavar="MODULE",
        help="a glob of extension modules to leave to the package to import; may be repeated",
    )
    add(
        "--timeout",
        type=_seconds,
        default=Config().timeout,
        metavar="SECONDS",
        help="for one run of the check; the tests get ten times as long (default: %(default)g)",
    )
    add(
        "--find-links",
        action="append",
        default=[],
        metavar="DIRECTORY",
        help="look for dependencies here too; may be repeated",
    )
    add(
        "--use-installed",
        action="store_true",
        help="take dependencies from this Python's packages, and ask no index",
    )
    add("--output", type=Path, metavar="FILE", help="save the results, for `release --join`")
    add("--json", action="store_true", help="print the results as JSON")


def _tolerance(text: str) -> tuple[str, float]:
    name, _, value = text.rpartition("=")
    try:
        if name and float(value) >= 0:
            return name, float(value)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not of the form NAME=1e-5")


def _seconds(text: str) -> float:
    if not text.replace(".", "", 1).isdecimal() or not 0 < float(text) < 1e6:
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")
    return float(text)


def run(arguments: argparse.Namespace) -> None:
    from wheelset.formats.results.verify import Verified
    from wheelset.steps.verify.wheel_set import Wheel, read_all
    from wheelset.system import console, files

    console.start()
    if arguments.check and not arguments.check.is_file():
        raise UsageError(f"--check: {arguments.check} is not a file")
    if arguments.output and arguments.output.is_dir():
        raise UsageError(f"--output: {arguments.output} is a directory; name a file")
    wheel_sets = read_all(arguments.wheel)
    if arguments.ordinary:
        ordinary = Wheel.read(arguments.ordinary)
        wheel_sets = [
            each
            for each in wheel_sets
            if each.core.name == ordinary.name and ordinary.fits(each.core)
        ]
        if not wheel_sets:
            raise UsageError(
                f"--ordinary: {ordinary.path.name} is for another project, Python or platform"
            )
    verified = Verified([_verify(wheels, arguments) for wheels in wheel_sets])
    if arguments.output:
        files.write(arguments.output, files.to_json(verified))
    if arguments.json:
        print(files.to_json(verified).decode(), end="")
    else:
        print("\n\n".join(map(_describe, verified.wheels)))
    _conclude(verified, are_named=bool(arguments.target))


def _verify(wheels: WheelSet, arguments: argparse.Namespace) -> WheelVerdict:
    from wheelset.planning.catalogue import builtin
    from wheelset.shipped.loader import cpu
    from wheelset.steps.verify import matrix, standalone, targets
    from wheelset.steps.verify.options import Options
    from wheelset.system import console

    catalogue, manifest = builtin(), wheels.manifest
    names = targets.resolve(catalogue, arguments.target) or targets.suited(catalogue, wheels)
    skipped = targets.resolve(catalogue, arguments.skip_target)
    names = [name for name in names if name not in skipped]
    if not names:
        raise UsageError("--skip-target leaves no target")
    targets.refuse_unknown_models(catalogue, names, wheels.arch or cpu.architecture())
    with tempfile.TemporaryDirectory(prefix="wheelset-", ignore_cleanup_errors=True) as directory:
        work = Path(directory).resolve()
        check = arguments.check or standalone.stored_check(wheels, work)
        options = Options(
            catalogue=catalogue,
            targets=names,
            timeout=arguments.timeout,
            check=check and check.resolve(),
            tolerance=(manifest.tolerance if manifest else {}) | dict(arguments.tolerance),
            skip_imports=[*standalone.skipped_imports(wheels), *arguments.skip_import],
            test=arguments.test,
            copy_project=standalone.copy_current_directory,
            requires=arguments.requires,
            find_links=arguments.find_links,
            use_installed=arguments.use_installed,
            every_variant=not arguments.target,
            ordinary=arguments.ordinary,
        )
        with console.step(f"verify {wheels.core.path.name}", work / "log"):
            return matrix.verify(wheels, options, work / "environment", work / "runs")


def _describe(verdict: WheelVerdict) -> str:
    from wheelset.formats.results.verify import NO_TARGET

    lines = [verdict.wheel]
    cells = [cell for cell in verdict.cells if cell.target != NO_TARGET]
    target_width = max(len(cell.target) for cell in cells)
    variant_width = max(len(cell.variant) for cell in cells)
    told = set()
    for cell in cells:
        summary, _, details = cell.reason.partition("\n")
        place = f"{cell.target:<{target_width}}  {cell.variant:<{variant_width}}"
        counts = f" ({cell.tests})" if cell.tests and cell.status == "passed" else ""
        lines.append(f"  {cell.status:<8}  {place}  {summary}{counts}")
        if details and cell.fingerprint not in told:
            told.add(cell.fingerprint)
            lines.append(textwrap.indent(details, " " * 12))
    if rest := [cell.variant for cell in verdict.cells if cell.target == NO_TARGET]:
        lines.append(f"  not run: {' '.join(rest)}")
    return "\n".join(lines)


def _conclude(verified: Verified, are_named: bool) -> None:
    """Raise unless the wheels passed. A target that was asked for by name must have run."""
    from wheelset.formats.results.verify import NO_TARGET, ORDINARY

    cells = [c for verdict in verified.wheels for c in verdict.cells if c.variant != ORDINARY]
    if failed := dict.fromkeys(cell.target for cell in cells if cell.status == "failed"):
        raise GateError(f"failed on {'  '.join(failed)}")
    passed = {cell.target for cell in cells if cell.status == "passed"}
    idle = dict.fromkeys(c.target for c in cells if c.target not in {*passed, NO_TARGET})
    if not passed or (idle and are_named):
        raise GateError(f"nothing was tested on {'  '.join(idle)}")
