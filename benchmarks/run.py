"""Run benchmarks, and write their tables into docs/performance.md.

    python benchmarks/run.py [SUITE]...
    python benchmarks/run.py SUITE --rows FILE --machine TEXT

The second form takes the rows that a suite printed on another machine.
"""

import argparse
import json
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from measure import REPOSITORY

from wheelset.system import host

PAGE = REPOSITORY / "docs" / "performance.md"
SUITES = {
    "releasing": ["releasing.py"],
    "startup": ["startup.py"],
    "audit": ["audit.py"],
}
NAMED_ONLY = {"torch": ["torch_extension.py"], "gpu-import": ["gpu_import.py"]}

Row = dict[str, Any]


def ratio(row: Row) -> float:
    return row["theirs"] / row["ours"]


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(rows: list[Row]) -> str:
    lines = ["| Work | Peer | wheelset | Theirs | Ratio |", "|---|---|--:|--:|--:|"]
    for row in rows:
        ours, theirs = (f"{figure(row[side])} {row['unit']}" for side in ("ours", "theirs"))
        lines.append(
            f"| {row['work']} | {row['peer']} | {ours} | {theirs} | {figure(ratio(row))} |"
        )
    return "\n".join(lines)


def this_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    compiler = subprocess.check_output(["cc", "-dumpfullversion", "-dumpversion"], text=True)
    cpu = f"{host.cores()} cores of {model[1] if model else host.platform()}"
    return f"{cpu}, cc {compiler.strip()}, Python {sys.version.split()[0]}"


def publish(suite: str, printed: str, machine: str) -> None:
    rows = [json.loads(line) for line in printed.splitlines() if line.startswith("{")]
    if not rows:
        sys.exit(f"{suite} measured nothing")
    before, start, rest = PAGE.read_text().partition(f"<!-- {suite} -->\n")
    _, end, after = rest.partition(f"<!-- end of {suite} -->\n")
    body = f"`nox -s bench -- {suite}`, on {machine}.\n\n{table(rows)}\n"
    PAGE.write_text(before + start + body + end + after)
    print(table(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    every = SUITES | NAMED_ONLY
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(every))
    parser.add_argument("--rows", type=Path, help="what the suite printed elsewhere")
    parser.add_argument("--machine", help="the hardware and software, in words")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(every):
        parser.error(f"unknown suite: {', '.join(unknown)}")
    if arguments.rows and not (arguments.machine and len(arguments.suites) == 1):
        parser.error("--rows needs one suite and --machine")
    for suite in arguments.suites or SUITES:
        if arguments.rows:
            printed = arguments.rows.read_text()
        else:
            command = [sys.executable, *every[suite]]
            printed = subprocess.check_output(command, cwd=Path(__file__).parent, text=True)
        publish(suite, printed, arguments.machine or this_machine())


if __name__ == "__main__":
    main()
