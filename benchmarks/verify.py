"""`wheelset verify` on ten CPU targets, beside a fresh environment and run for each.

    python benchmarks/verify.py [WHEEL --check FILE]

Prints one JSON row per comparison. The default is fht-cpu from PyPI, which depends on NumPy.
The peer does the least that a hand-written loop can: an environment without pip, one install from
pip's warm cache, and one run, with no comparison of numbers and no explanation of crashes. It runs
one target after another, and in the second row as many at once as wheelset does.
"""

import argparse
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from measure import row

from wheelset.planning import catalogue
from wheelset.shipped.loader import cpu
from wheelset.steps.verify import runtimes, targets
from wheelset.steps.verify.wheel_set import WheelSet
from wheelset.system import host

RUNS = 3
REQUIREMENT = "fht-cpu==1.0.1"
CHECK = """\
import fht_cpu, numpy
def check():
    x = numpy.arange(256, dtype=numpy.float32)
    fht_cpu.fht(x)
    return {"transform": x}
"""

# A setting for this machine's CPU would make the peer's emulated runs crash early.
VARIABLES = {key: value for key, value in os.environ.items() if key != "OPENBLAS_CORETYPE"}
quietly = partial(subprocess.run, capture_output=True, env=VARIABLES)


def with_wheelset(wheel: Path, check: Path, names: list[str]) -> None:
    command = [sys.executable, "-m", "wheelset", "verify", wheel, "--check", check, "--json"]
    (verdict,) = json.loads(quietly([*command, *(f"--target={n}" for n in names)]).stdout)["wheels"]
    assert any(cell["status"] == "passed" for cell in verdict["cells"])


def by_hand(wheel: Path, check: Path, names: list[str], workers: int) -> None:
    def one(name: str) -> int:
        model = catalogue.builtin().targets[name].qemu
        emulator = [runtimes.qemu(cpu.architecture()), "-cpu", model] if model else []
        with tempfile.TemporaryDirectory() as directory:
            venv.create(directory, symlinks=True)
            python = Path(directory, "bin", "python")
            pip = [sys.executable, "-m", "pip", "--python", python]
            quietly([*pip, "install", "--find-links", wheel.parent, wheel], check=True)
            shutil.copy(check, Path(directory, "check.py"))
            run = quietly([*emulator, python, "-c", "import check; check.check()"], cwd=directory)
            return run.returncode

    with ThreadPoolExecutor(workers) as pool:
        assert 0 in list(pool.map(one, names))


def measure(work: Callable[[], None]) -> tuple[float, float]:
    """Wall and CPU seconds."""
    started, before = time.perf_counter(), sum(os.times()[:4])
    work()
    return time.perf_counter() - started, sum(os.times()[:4]) - before


def compare(wheel: Path, check: Path, runs: int) -> None:
    entries = catalogue.builtin()
    suited = targets.suited(entries, WheelSet.read(wheel))
    names = [name for name in suited if not entries.targets[name].backend]
    works = {
        "wheelset": partial(with_wheelset, wheel, check, names),
        "a fresh environment per target": partial(by_hand, wheel, check, names, 1),
        "the same, in parallel": partial(by_hand, wheel, check, names, host.cores()),
    }
    by_hand(wheel, check, ["native"], 1)  # fills pip's cache
    rounds = [{who: measure(work) for who, work in works.items()} for _ in range(runs)]
    medians = {who: [statistics.median(r[who][i] for r in rounds) for i in (0, 1)] for who in works}
    ours = medians.pop("wheelset")
    work = f"Verify {wheel.name.partition('-')[0]} on {len(names)} CPU targets"
    for peer, theirs in medians.items():
        row(work, peer, ours[0], theirs[0], "s", 2, f"{ours[1]:.3g} s CPU; peer {theirs[1]:.3g} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("wheel", nargs="?", type=Path)
    parser.add_argument("--check", type=Path)
    parser.add_argument("--runs", type=int, default=RUNS)
    arguments = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    if arguments.wheel:
        if not arguments.check:
            parser.error("a wheel needs --check")
        compare(arguments.wheel.resolve(), arguments.check.resolve(), arguments.runs)
        return
    with tempfile.TemporaryDirectory() as directory:
        options = ["--no-deps", "--only-binary=:all:", "--dest", directory]
        quietly([sys.executable, "-m", "pip", "download", *options, REQUIREMENT], check=True)
        Path(directory, "check.py").write_text(CHECK)
        compare(next(Path(directory).glob("*.whl")), Path(directory, "check.py"), arguments.runs)


if __name__ == "__main__":
    main()
