"""Run benchmarks, and write their tables and charts into docs/performance.md.

    python benchmarks/run.py [SUITE]...
    python benchmarks/run.py SUITE --rows FILE --machine TEXT

The second form takes the rows that a suite printed on another machine.
"""

import argparse
import json
import math
import re
import subprocess
import sys
from html import escape
from pathlib import Path
from typing import Any

from measure import REPOSITORY

from wheelset.system import host

PAGE = REPOSITORY / "docs" / "performance.md"
SUITES = {
    "releasing": ["releasing.py"],
    "reference": ["reference.py"],
    "pythons": ["pythons.py"],
    "startup": ["startup.py"],
    "growth": ["growth.py"],
    "large-backend": ["large_backend.py"],
    "audit": ["audit.py"],
    "verify": ["verify.py"],
    "kernels-cpu": ["kernels.py", "--device=cpu"],
}
GPU_SUITES = {"kernels-gpu": ["kernels.py", "--device=cuda"], "gpu-import": ["gpu_import.py"]}

Row = dict[str, Any]


def ratio(row: Row) -> float:
    return row["theirs"] / row["ours"]


def is_missed(row: Row) -> bool:
    return ratio(row) < (row["target"] or 0)


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(rows: list[Row]) -> str:
    lines = ["| Work | Peer | wheelset | Theirs | Ratio | Target |", "|---|---|--:|--:|--:|---|"]
    for row in rows:
        work = row["work"] + (f"<br><sub>{row['detail']}</sub>" if row["detail"] else "")
        ours, theirs = (f"{figure(row[side])} {row['unit']}" for side in ("ours", "theirs"))
        target = f"{figure(row['target'])}" if row["target"] else ""
        target += ", **missed**" if is_missed(row) else ""
        lines.append(
            f"| {work} | {row['peer']} | {ours} | {theirs} | {figure(ratio(row))} | {target} |"
        )
    return "\n".join(lines)


def chart(rows: list[Row]) -> str:
    """Each ratio as a bar from 1 on a logarithmic scale, with a tick at its target."""
    logs = [math.log(value) for row in rows for value in (ratio(row), row["target"] or 1, 1)]
    low, span = min(logs), max(logs) - min(logs) or 1

    def x(value: float) -> int:
        return round(600 + 240 * (math.log(value) - low) / span)

    parts = []
    for index, row in enumerate(rows):
        y, (left, right) = 10 + 20 * index, sorted((x(1), x(ratio(row))))
        label = escape(f"{row['work']} / {row['peer']}".replace("`", ""))
        colour = "#d0623c" if is_missed(row) else "#3b78c3"
        parts += [
            f'<text x="590" y="{y + 11}" text-anchor="end">{label}</text>',
            f'<rect x="{left}" y="{y}" width="{right - left + 1}" height="14" fill="{colour}"/>',
            f'<text x="850" y="{y + 11}">{figure(ratio(row))}x</text>',
        ]
        if row["target"]:
            parts.append(f'<rect x="{x(row["target"])}" y="{y - 2}" width="2" height="18"/>')
    height = 20 * len(rows) + 14
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="900" height="{height}" '
        'font-family="sans-serif" font-size="11">\n<rect width="100%" height="100%" fill="#fff"/>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def this_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    compiler = subprocess.check_output(["cc", "-dumpfullversion", "-dumpversion"], text=True)
    cpu = f"{host.cores()} cores of {model[1] if model else host.platform()}"
    return f"{cpu}, cc {compiler.strip()}, Python {sys.version.split()[0]}"


def publish(suite: str, printed: str, machine: str) -> None:
    rows = [json.loads(line) for line in printed.splitlines() if line.startswith("{")]
    if not rows:
        sys.exit(f"{suite} measured nothing")
    picture = PAGE.parent / "charts" / f"{suite}.svg"
    picture.parent.mkdir(exist_ok=True)
    picture.write_text(chart(rows))
    before, start, rest = PAGE.read_text().partition(f"<!-- {suite} -->\n")
    _, end, after = rest.partition(f"<!-- end of {suite} -->\n")
    body = (
        f"`nox -s bench -- {suite}`, on {machine}.\n\n{table(rows)}\n\n"
        f"![The ratios above, with a tick at each target](charts/{suite}.svg)\n"
    )
    PAGE.write_text(before + start + body + end + after)
    print(table(rows))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    every = SUITES | GPU_SUITES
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
