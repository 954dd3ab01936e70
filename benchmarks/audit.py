"""`wheelset audit` beside `objdump -d`, and its memory on a very large wheel.

    python benchmarks/audit.py [--wheels FOLDER] [--no-memory]

Prints one JSON row per comparison. The audit is timed as a user runs it: a fresh process that
unpacks the wheel too. objdump gets the binaries already unpacked, and its output is thrown away.
Times are the best of three, taken in turns. The wheels come from PyPI; memory needs Linux.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from wheelset import binaries, wheels

TIMED = [("scipy", "1.17.1"), ("pandas", "3.1.2")]
LARGE = ("tensorflow", "2.20.0")
MEMORY_LIMIT_MB = 1000
RUNS = 3


def download(name: str, version: str, arch: str, folder: Path) -> Path:
    pattern = f"{name}-{version}-*manylinux*{arch}.whl"
    if not any(folder.glob(pattern)):
        platforms = [f"--platform=manylinux_2_{minor}_{arch}" for minor in (17, 24, 27, 28)]
        options = ["--no-deps", "--only-binary=:all:", "--python-version=3.11", f"--dest={folder}"]
        command = [sys.executable, "-m", "pip", "download", "-q", *options, *platforms]
        subprocess.run([*command, f"{name}=={version}"], check=True, stdout=sys.stderr)
    return next(folder.glob(pattern))


def start_audit(wheel: Path) -> subprocess.Popen[bytes]:
    command = [sys.executable, "-m", "wheelset", "audit", "--json", str(wheel)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)


def compare(wheel: Path, objdump: str) -> tuple[float, float]:
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as folder:
        native = [p for p in wheels.unpack(wheel, Path(folder)).values() if binaries.read(p)]
        for _ in range(RUNS):
            started = time.perf_counter()
            result = json.loads(start_audit(wheel).communicate()[0])
            ours.append(time.perf_counter() - started)
            assert result["binaries"] == len(native), "the two did not read the same files"
            started = time.perf_counter()
            subprocess.run([objdump, "-d", *native], check=True, stdout=subprocess.DEVNULL)
            theirs.append(time.perf_counter() - started)
    return min(ours), min(theirs)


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


def row(work: str, peer: str, ours: float, theirs: float, unit: str) -> None:
    figures = {"ours": round(ours, 2), "theirs": round(theirs, 2)}
    print(json.dumps({"work": work, "peer": peer, **figures, "unit": unit}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--wheels", type=Path, help="keep the downloads in this folder")
    parser.add_argument("--no-memory", action="store_true", help="leave out the 600 MB download")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        # An installed wheelset has its bytecode compiled; a checkout may not.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = str(Path(temporary, "bytecode"))
        folder = arguments.wheels or Path(temporary)
        for arch in ("x86_64", "aarch64"):
            if not (objdump := shutil.which(f"{arch}-linux-gnu-objdump")):
                print(f"skipped {arch}: {arch}-linux-gnu-objdump is missing", file=sys.stderr)
                continue
            for name, version in TIMED:
                times = compare(download(name, version, arch, folder), objdump)
                row(f"audit {name} {version}, {arch}", "objdump -d", *times, "s")
        if sys.platform == "linux" and not arguments.no_memory:
            wheel = download(*LARGE, "x86_64", folder)
            work = f"audit {' '.join(LARGE)} ({wheel.stat().st_size // 10**6} MB), peak memory"
            row(work, "the limit", peak_memory(wheel) / 1e6, MEMORY_LIMIT_MB, "MB")


if __name__ == "__main__":
    main()
