"""What a release of a real project costs, and what its users get.

    python benchmarks/releasing.py [PROJECT]...

The cold release starts with no compiler cache and no build environment, and runs once. Its peer is
one `pip wheel` for each level, without a compiler cache and without any test. Speeds are those that
`wheelset tune` measures, with the wheel on the index where there is one.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import REPOSITORY, WHEELSET, Usage, compare, median, row, usage

sys.path.insert(0, str(REPOSITORY / "tests"))

from support import sdists
from wheelset.formats import release_json, timings
from wheelset.pipeline import release
from wheelset.planning.config import BuildOptions


def by_hand(root: Path, out: Path, build: BuildOptions) -> tuple[Usage, int]:
    """One `pip wheel` with a variant's options, and the size of its wheel."""
    flags = shlex.join(build.flags)
    defines = [f"-D{k}={({True: 'ON', False: 'OFF'}).get(v, v)}" for k, v in build.defines.items()]
    variables = {"CC": f"cc {flags}", "CXX": f"c++ {flags}", "CMAKE_ARGS": shlex.join(defines)}
    variables |= {"CCACHE_DISABLE": "1", **build.environment}
    copy = shutil.copytree(root, out / "source", ignore=shutil.ignore_patterns(".nox", "dist"))
    used = usage(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", out, copy, env=variables)
    return used, next(out.glob("*.whl")).stat().st_size


def cost_and_size(name: str, root: Path, scratch: Path) -> None:
    (platform,) = release.prepare(root).plan.platforms.values()
    cold = usage(*WHEELSET, "release", root)
    apart = [by_hand(root, scratch / v.name, v.options) for v in platform.variants.values()]
    peer = sum((used for used, _ in apart), Usage(0, 0, 0))
    work = f"Cold release of {name} at {len(apart)} levels, with its tests"
    compare(work, "one `pip wheel` per level", cold, peer, by="cpu")
    again = median([usage(*WHEELSET, "release", root) for _ in range(5)])
    compare(f"Release {name} again, unchanged", "one `pip wheel`", again, apart[0][0])

    (family,) = release_json.read(root / "dist").families
    size = (root / "dist" / family.wheels.core).stat().st_size / 1e6
    row(f"Wheel of {name}", "the ordinary wheel", size, family.wheels.ordinary_size / 1e6, "MB")
    row(f"Wheel of {name}", "one wheel per level", size, sum(n for _, n in apart) / 1e6, "MB")


def speed(name: str, root: Path) -> None:
    tuned = subprocess.run([*WHEELSET, "tune", "--json", root], capture_output=True, check=True)
    result = json.loads(tuned.stdout)
    best = [level for level in result["levels"] if level in result["samples"]][-1]
    for peer in ("ordinary", "published"):
        for benchmark, theirs in result["samples"].get(peer, {}).items():
            ours = result["samples"][best][benchmark]
            times = (timings.Estimate.of(each).value * 1e3 for each in (ours, theirs))
            row(f"{name} `{benchmark}` at `{best}`", f"the {peer} wheel", *times, "ms")


def main() -> None:
    os.environ.pop("CCACHE_DIR", None)
    for name in sys.argv[1:] or ["ggml-python", "soxr"]:
        with tempfile.TemporaryDirectory() as scratch:
            root = sdists.adopt(name, scratch)
            cost_and_size(name, root, Path(scratch))
            speed(name, root)


if __name__ == "__main__":
    main()
