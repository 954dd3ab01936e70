"""`wheelset audit` beside `objdump -d`, and its memory on a very large wheel.

    python benchmarks/audit.py [--wheels DIRECTORY] [--no-memory]

Prints one JSON row per comparison. The audit is timed as a user runs it: a fresh process that
unpacks the wheel too. objdump gets the binaries already unpacked, and its output is thrown away.
Times are medians of three, taken in turns. The wheels come from PyPI; memory needs Linux.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from measure import WHEELSET, Usage, compare, in_turns, median, row, usage

from wheelset.formats import binaries, wheels

TIMED = [
    ("duckdb", "2.0.1", "x86_64"),
    ("polars-lts-cpu", "0.19.19", "win_amd64"),
    ("pyarrow", "27.0.0", "x86_64"),
    ("llvmlite", "0.50.0", "x86_64"),
    ("duckdb", "2.0.1", "aarch64"),
    ("scipy", "1.17.1", "x86_64"),
    ("pandas", "3.1.2", "x86_64"),
]
LARGE = ("tensorflow", "2.20.0", "x86_64")
TIMES_FASTER = 2
MEMORY_LIMIT_MB = 1000
RUNS = 3


def download(name: str, version: str, platform: str, directory: Path) -> Path:
    pattern = f"{name.replace('-', '_')}-{version}-*{platform}.whl"
    if not any(directory.glob(pattern)):
        tags = [f"manylinux_2_{minor}_{platform}" for minor in (17, 24, 26, 27, 28)]
        options = [f"--platform={tag}" for tag in ([platform] if "win" in platform else tags)]
        options += ["--no-deps", "--only-binary=:all:", "--python-version=3.11"]
        command = [sys.executable, "-m", "pip", "download", "-q", f"--dest={directory}", *options]
        subprocess.run([*command, f"{name}=={version}"], check=True, stdout=sys.stderr)
    return next(directory.glob(pattern))


def start_audit(wheel: Path) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "wheelset", "audit", "--json", str(wheel)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def timed(wheel: Path, objdump: str) -> tuple[Usage, Usage]:
    with tempfile.TemporaryDirectory() as directory:
        native = [p for p in wheels.unpack(wheel, Path(directory)).values() if binaries.read(p)]
        result = json.loads(start_audit(wheel).communicate()[0])
        assert result["binaries"] == len(native), "the two did not read the same files"
        # Several of the wheels do not pass, so the audit may exit with 1.
        sides = [
            lambda: usage("sh", "-c", '"$@" || test $? = 1', "-", *WHEELSET, "audit", wheel),
            lambda: usage("sh", "-c", '"$@" >/dev/null', "-", objdump, "-d", *native),
        ]
        ours, theirs = map(median, in_turns(sides, RUNS))
    return ours, theirs


def resident(pid: int) -> int:
    """The bytes in memory of a process and its workers; pages that they share count for each."""
    with suppress(OSError):
        pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return pages * os.sysconf("SC_PAGE_SIZE") + sum(resident(int(c)) for c in children)
    return 0


def peak_memory(wheel: Path) -> int:
    audit, peak = start_audit(wheel), 0
    while True:
        with suppress(subprocess.TimeoutExpired):
            assert json.loads(audit.communicate(timeout=0.02)[0])["binaries"]
            return peak
        peak = max(peak, resident(audit.pid))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--wheels", type=Path, help="keep the downloads in this directory")
    parser.add_argument("--no-memory", action="store_true", help="leave out the 600 MB download")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        directory = arguments.wheels or Path(temporary)
        for name, version, platform in TIMED:
            program = f"{'aarch64' if platform == 'aarch64' else 'x86_64'}-linux-gnu-objdump"
            if objdump := shutil.which(program):
                times = timed(download(name, version, platform, directory), objdump)
                compare(f"Audit {name} {version}, {platform}", "`objdump -d`", *times, TIMES_FASTER)
            else:
                print(f"skipped {name}: {program} is missing", file=sys.stderr)
        for name, version, platform in [*TIMED[:2], *([] if arguments.no_memory else [LARGE])]:
            if sys.platform == "linux":
                wheel = download(name, version, platform, directory)
                work = f"Audit {name} {version} ({wheel.stat().st_size // 10**6} MB), peak memory"
                row(work, "the limit", peak_memory(wheel) / 1e6, MEMORY_LIMIT_MB, "MB", 1)


if __name__ == "__main__":
    main()
