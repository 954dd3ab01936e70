"""`wheelset audit`."""

import argparse
import sys
from pathlib import Path

from wheelset.formats.results.audit import WheelAudit, lines
from wheelset.planning.config import Exemption
from wheelset.system import files
from wheelset.system.errors import GateError

EXAMPLES = """\
examples:
  wheelset audit some_package-1.0-cp312-cp312-manylinux_2_28_x86_64.whl
  wheelset audit WHEEL --cpu x86-64-v2 --json
  wheelset audit WHEEL --exempt '_core*:*_avx2'"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("wheel", type=Path, metavar="WHEEL", help="any wheel file")
    parser.add_argument(
        "--cpu", metavar="LEVEL", help="the level that the wheel may need (default: the baseline)"
    )
    parser.add_argument(
        "--exempt",
        action="append",
        default=[],
        type=exemption,
        metavar="FILE[:SYMBOL]",
        help="globs of code whose CPU test the audit cannot follow; may be repeated",
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")


def exemption(text: str) -> Exemption:
    file, _, symbol = text.partition(":")
    return Exemption(file=file, symbols=(symbol,) if symbol else (), reason=f"--exempt {text}")


def run(arguments: argparse.Namespace) -> None:
    from wheelset.steps.audit import standalone

    audit = standalone.audit(arguments.wheel, arguments.cpu, arguments.exempt)
    if arguments.json:
        sys.stdout.write(files.to_json(audit).decode())
    else:
        print(*map(_printable, _describe(audit)), sep="\n")
    if audit.verdict == "undecided":
        raise GateError(f"the audit of {audit.wheel} is undecided")
    if audit.verdict == "fail":
        raise GateError(f"{audit.wheel} failed the audit")


def _describe(audit: WheelAudit) -> list[str]:
    count = audit.binaries + audit.not_decoded
    text = [f"{audit.wheel}: {count} {'binary' if count == 1 else 'binaries'}"]
    if audit.not_decoded:
        text.append("  instructions were not checked: only x86-64 and Arm64 are decoded")
    beyond = "features that no level has"
    for arch, level in audit.needs.items():
        text.append(f"  needs {level or beyond}; checked against {audit.allowed[arch]}")
    for variant, level in audit.variant_needs.items():
        text.append(f"  variant {variant} needs {level or beyond}")
    text += [f"  variant {name} holds {', '.join(c)}" for name, c in audit.gpu_code.items() if c]
    for reason in dict.fromkeys(finding.exempt for finding in audit.findings if finding.exempt):
        exempt = lines(finding for finding in audit.findings if finding.exempt == reason)
        text += ["", f"exempt: {reason}", *(f"  {line}" for line in exempt)]
    if audit.warnings:
        text += ["", *audit.warnings]
    for heading, undecided in (("failed:", False), ("undecided:", True)):
        if found := lines(f for f in audit.findings if not f.exempt and f.undecided == undecided):
            text += ["", heading, *(f"  {line}" for line in found)]
    text += [line for hint in audit.hints for line in ("", *hint.split("\n"))]
    return [*text, "", "passed"] if audit.verdict == "pass" else text


def _printable(line: str) -> str:
    """Names come from a stranger's wheel, and must not steer the terminal."""
    return line if line.isprintable() else line.encode("unicode_escape").decode()
