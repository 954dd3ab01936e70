"""What the benchmarks share: timing a command, and printing a row. Standard library only."""

import contextlib
import ctypes
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

REPOSITORY = Path(__file__).resolve().parents[1]
WHEELSET = (sys.executable, "-m", "wheelset")

# Installed packages have their bytecode compiled, so let every side keep its own.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

if sys.platform == "linux":
    ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)  # PR_SET_CHILD_SUBREAPER: orphans become our children

T = TypeVar("T")


@dataclass(frozen=True)
class Usage:
    wall: float
    cpu: float
    """Seconds, children included."""
    memory: float
    """The peak of the largest process, in MB."""

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(self.wall + other.wall, self.cpu + other.cpu, max(self.memory, other.memory))

    def __truediv__(self, count: int) -> "Usage":
        return Usage(self.wall / count, self.cpu / count, self.memory)

    def __str__(self) -> str:
        return f"{self.wall:.3g} s wall, {self.cpu:.3g} s CPU, {self.memory:.0f} MB"


def usage(*command: object, cwd: Path | None = None, env: Mapping[str, str] = {}) -> Usage:
    """Run a command, which must succeed."""
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        words = list(map(str, command))
        child = subprocess.Popen(words, cwd=cwd, env=os.environ | env, stdout=output, stderr=output)
        _, status, used = os.wait4(child.pid, 0)
        wall, child.returncode = time.perf_counter() - started, status
        cpu = used.ru_utime + used.ru_stime + _cpu_of_orphans()
        if status:
            output.seek(0)
            sys.exit(f"{' '.join(words)} failed:\n{output.read().decode()[-4000:]}")
    return Usage(wall, cpu, used.ru_maxrss / 1000)


def _cpu_of_orphans() -> float:
    """The seconds of ended processes that had detached themselves, as strace does."""
    seconds = 0.0
    with contextlib.suppress(ChildProcessError):
        while (ended := os.wait4(-1, os.WNOHANG))[0]:
            seconds += ended[2].ru_utime + ended[2].ru_stime
    return seconds


def median(usages: Sequence[Usage]) -> Usage:
    return sorted(usages, key=lambda each: each.wall)[len(usages) // 2]


def in_turns(sides: Sequence[Callable[[], T]], runs: int) -> list[tuple[T, ...]]:
    """Each side's results after a warm-up. They alternate, so that drift hits all alike."""
    rounds = [[side() for side in sides] for _ in range(runs + 1)]
    return list(zip(*rounds[1:], strict=True))


def milliseconds_inside(
    python: object, codes: Sequence[str], runs: int, setup: str = "", env: Mapping[str, str] = {}
) -> list[float]:
    """The median time of each piece of code, timed from inside a fresh interpreter."""

    def once(code: str) -> float:
        timed = (
            f"import sys, time\n{setup}\nstart = time.perf_counter()\n{code}\n"
            "print((time.perf_counter() - start) * 1000)"
        )
        output = subprocess.check_output([str(python), "-c", timed], env=os.environ | env)
        return float(output.split()[-1])

    sides = [lambda code=code: once(code) for code in codes]
    return [statistics.median(times) for times in in_turns(sides, runs)]


def row(
    work: str,
    peer: str,
    ours: float,
    theirs: float,
    unit: str,
    target: float | None = None,
    detail: str = "",
) -> None:
    """Print a comparison. `target` is the least acceptable `theirs / ours`."""
    figures = {"ours": ours, "theirs": theirs, "unit": unit, "target": target, "detail": detail}
    print(json.dumps({"work": work, "peer": peer, **figures}), flush=True)


def compare(
    work: str, peer: str, ours: Usage, theirs: Usage, target: float | None = None, by: str = "wall"
) -> None:
    unit = {"wall": "s", "cpu": "CPU s"}[by]
    detail = f"{ours}; peer {theirs}"
    row(work, peer, getattr(ours, by), getattr(theirs, by), unit, target, detail)
