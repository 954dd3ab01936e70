"""`wheelset audit` beside `objdump -d`, and its memory. Needs Linux.

    python benchmarks/audit.py

Prints one JSON row per comparison. The audit is timed as a user runs it: a fresh process that
unpacks the wheel too. objdump gets the binaries already unpacked, and its output is thrown away.
Each is timed once, after an audit that measures the memory. The wheels come from PyPI, and are
kept in `.nox/bench-wheels`.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from measure import REPOSITORY, WHEELSET, compare, row, usage

from wheelset.formats import binaries, wheels

WHEELS = [
    ("duckdb", "2.0.1", "x86_64"),
    ("polars-lts-cpu", "0.19.19", "win_amd64"),
    ("pyarrow", "27.0.0", "x86_64"),
    ("llvmlite", "0.50.0", "x86_64"),
    ("scipy", "1.17.1", "x86_64"),
    ("pandas", "3.1.2", "x86_64"),
    ("grpcio", "1.86.1", "x86_64"),
    ("duckdb", "2.0.1", "aarch64"),
]
CACHE = REPOSITORY / ".nox" / "bench-wheels"
TIMES_FASTER = 2
MEMORY_LIMIT_MB = 1000
LARGE_FILE_MB = 75
"""Memory gets a row where a wheel's largest binary has this size."""


def download(name: str, version: str, platform: str) -> Path:
    pattern = f"{name.replace('-', '_')}-{version}-*{platform}.whl"
    if not any(CACHE.glob(pattern)):
        tags = [f"manylinux_2_{minor}_{platform}" for minor in (17, 24, 26, 27, 28)]
        options = [f"--platform={tag}" for tag in ([platform] if "win" in platform else tags)]
        options += ["--no-deps", "--only-binary=:all:", "--python-version=3.11"]
        command = [sys.executable, "-m", "pip", "download", "-q", f"--dest={CACHE}", *options]
        subprocess.run([*command, f"{name}=={version}"], check=True, stdout=sys.stderr)
    return next(CACHE.glob(pattern))


def resident(pid: int) -> int:
    """The bytes in memory of a process and its workers; pages that they share count for each."""
    with suppress(OSError):
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return pages * os.sysconf("SC_PAGE_SIZE") + sum(resident(int(c)) for c in children)
    return 0


def watched_audit(wheel: Path) -> tuple[dict[str, Any], int]:
    """The audit's result, and its peak memory."""
    command, peak = [*WHEELSET, "audit", "--json", wheel], 0
    audit = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    while True:
        with suppress(subprocess.TimeoutExpired):
            return json.loads(audit.communicate(timeout=0.02)[0]), peak
        peak = max(peak, resident(audit.pid))


def measure(title: str, wheel: Path, objdump: str) -> None:
    result, peak = watched_audit(wheel)
    with tempfile.TemporaryDirectory() as directory:
        native = [p for p in wheels.unpack(wheel, Path(directory)).values() if binaries.read(p)]
        assert result["binaries"] == len(native), "the two did not read the same files"
        largest = max(path.stat().st_size for path in native) // 10**6
        # Several of the wheels do not pass, so the audit may exit with 1.
        ours = usage("sh", "-c", '"$@" || test $? = 1', "-", *WHEELSET, "audit", wheel)
        theirs = usage("sh", "-c", '"$@" >/dev/null', "-", objdump, "-d", *native)
    compare(f"{title}: `{result['verdict']}`", "`objdump -d`", ours, theirs, TIMES_FASTER)
    if largest >= LARGE_FILE_MB:
        work = f"Its peak memory, with a file of {largest} MB"
        row(work, "the limit", peak / 1e6, MEMORY_LIMIT_MB, "MB", 1)


def main() -> None:
    for name, version, platform in WHEELS:
        program = f"{'aarch64' if platform == 'aarch64' else 'x86_64'}-linux-gnu-objdump"
        if objdump := shutil.which(program):
            measure(f"{name} {version}, {platform}", download(name, version, platform), objdump)
        else:
            print(f"skipped {name}: {program} is missing", file=sys.stderr)


if __name__ == "__main__":
    main()
