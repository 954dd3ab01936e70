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

TIMED = [("scipy", "1.17.1"), ("pandas", "3.1.2")]
LARGE = ("tensorflow", "2.20.0")
MEMORY_LIMIT_MB = 1000
RUNS = 3


def download(name: str, version: str, arch: str, directory: Path) -> Path:
    pattern = f"{name}-{version}-*manylinux*{arch}.whl"
    if not any(directory.glob(pattern)):
        platforms = [f"--platform=manylinux_2_{minor}_{arch}" for minor in (17, 24, 27, 28)]
        options = [
            "--no-deps",
            "--only-binary=:all:",
            "--python-version=3.11",
            f"--dest={directory}",
        ]
        command = [sys.executable, "-m", "pip", "download", "-q", *options, *platforms]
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
        # SciPy needs SSE3 on x86-64, so the audit may exit with 1.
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
        for arch, target in (("x86_64", 3), ("aarch64", 3)):
            if not (objdump := shutil.which(f"{arch}-linux-gnu-objdump")):
                print(f"skipped {arch}: {arch}-linux-gnu-objdump is missing", file=sys.stderr)
                continue
            for name, version in TIMED:
                times = timed(download(name, version, arch, directory), objdump)
                compare(f"Audit {name} {version}, {arch}", "`objdump -d`", *times, target)
        if sys.platform == "linux" and not arguments.no_memory:
            wheel = download(*LARGE, "x86_64", directory)
            work = f"Audit {' '.join(LARGE)} ({wheel.stat().st_size // 10**6} MB), peak memory"
            row(work, "the limit", peak_memory(wheel) / 1e6, MEMORY_LIMIT_MB, "MB", 1)


if __name__ == "__main__":
    main()
