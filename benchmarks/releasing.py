"""Releasing ggml-python and soxr, beside building them by hand. It takes about 25 minutes.

    python benchmarks/releasing.py [ggml-python | soxr | wheelset-kernels]...

Cold builds start with an empty compiler cache and no build environment, and run once. The peers
run without a compiler cache. Downloads come from pip's warm cache on both sides.
"""

import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path

from measure import REPOSITORY, WHEELSET, Usage, compare, in_turns, median, row, usage

sys.path.insert(0, str(REPOSITORY / "tests"))

from support import sdists, user
from wheelset.pipeline import release
from wheelset.planning.config import BuildOptions

EDITS = {
    "ggml-python": ["vendor/ggml/src/ggml-alloc.c", "vendor/ggml/src/ggml-cpu/vec.cpp"],
    "soxr": ["libsoxr/src/filter.c"],
}
TIME_BENCHMARKS = """
import json, runpy, sys, timeit
calls = runpy.run_path(sys.argv[1])["benchmark"]()
best = {name: min(timeit.repeat(call, number=3, repeat=7)) for name, call in calls.items()}
print(json.dumps({name: seconds / 3 * 1e3 for name, seconds in best.items()}))
"""


def by_hand(root: Path, out: Path, build: BuildOptions) -> tuple[Usage, Path]:
    """One `pip wheel`, with the options that wheelset would give."""
    flags = shlex.join(build.flags)
    defines = [f"-D{k}={({True: 'ON', False: 'OFF'}).get(v, v)}" for k, v in build.defines.items()]
    variables = {"CFLAGS": flags, "CXXFLAGS": flags, "CMAKE_ARGS": shlex.join(defines)}
    variables |= {"CCACHE_DISABLE": "1", **build.environment}
    copy = shutil.copytree(root, out / "source", ignore=shutil.ignore_patterns(".nox", "dist"))
    used = usage(sys.executable, "-m", "pip", "wheel", "--no-deps", "-w", out, copy, env=variables)
    shutil.rmtree(copy)
    return used, next(out.glob("*.whl"))


def steps(root: Path, *kinds: str) -> list[str]:
    plan = release.prepare(root).plan
    return [f"--step={step.name}" for step in plan.steps.values() if step.kind in kinds]


def building(name: str, root: Path, scratch: Path) -> None:
    tuned = name == "ggml-python"
    (platform,) = release.prepare(root).plan.platforms.values()
    count = len(platform.variants)
    built = usage(*WHEELSET, "release", root, *steps(root, "build", "merge"))
    cold = built + usage(*WHEELSET, "release", root)

    apart = [by_hand(root, scratch / v.name, v.options) for v in platform.variants.values()]
    peer = sum((used for used, _ in apart), Usage(0, 0, 0))
    work = f"Cold build of {name}, {count} levels"
    compare(work, "one `pip wheel` per level", built, peer, 1 / 0.6 if tuned else 1, "cpu")
    size = next((root / "dist").glob("*.whl")).stat().st_size / 1e6
    together = sum(wheel.stat().st_size for _, wheel in apart) / 1e6
    row(f"Core wheel of {name}", "the separate wheels", size, together, "MB", 2 if tuned else None)
    if tuned:
        every = {"GGML_NATIVE": False, "GGML_BACKEND_DL": True, "GGML_CPU_ALL_VARIANTS": True}
        used, wheel = by_hand(root, scratch / "all", BuildOptions(defines=every))
        names = {Path(member).name for member in zipfile.ZipFile(wheel).namelist()}
        variants = sum(each.startswith("libggml-cpu-") for each in names)
        label = f"ggml's own {variants}-variant build"
        compare(f"{work}, per level", label, built / count, used / variants, 1, "cpu")

    again = median([usage(*WHEELSET, "release", root) for _ in range(5)])
    compare(f"Release {name} again, nothing changed", "the cold release", again, cold, 50)
    for path in EDITS[name]:
        times = []
        for number in range(2):
            with (root / path).open("a") as file:
                file.write(f"\nint edited_{Path(path).stem.replace('-', '_')}_{number} = 1;\n")
            times.append(usage(*WHEELSET, "release", root))
        work = f"Release {name} after editing `{Path(path).name}`"
        compare(work, "the cold release", sum(times[1:], times[0]) / 2, cold, 8 if tuned else 5)

    config = root / "pyproject.toml"
    text = config.read_text().replace('test = "pytest', 'test = "pytest -q')
    config.write_text(f'{text}exempt = [{{ file = "none", reason = "an edit" }}]\n')
    with (root / "check.py").open("a") as file:
        file.write("\nEDITED = True\n")
    edited = usage(*WHEELSET, "release", root, *steps(root, "build"))
    work = f"The builds of {name} after changing `exempt`, `test` and the check"
    compare(work, "the cold builds", edited, built, 50)

    if not tuned:
        # In a copy, since `running` needs the release with every level.
        root = shutil.copytree(root, scratch / "tuned", ignore=shutil.ignore_patterns(".nox"))
        usage(*WHEELSET, "tune", root, "--write", "--no-compare")
        shutil.rmtree(root / ".nox")
        kept = steps(root, "build", "merge")
        used = usage(*WHEELSET, "release", root, *kept)
        work = f"Cold build of {name}, the {len(kept) - 1} that `tune` keeps"
        compare(work, f"one `pip wheel` for each of {count}", used, peer, 1 / 0.4, "cpu")


def running(name: str, root: Path, scratch: Path, native: BuildOptions) -> None:
    """The project's own benchmarks on the chosen variant, and on a build for this very CPU."""
    (merged,) = root.glob(".nox/wheelset/steps/merge-*/*.whl")
    wheels = [merged, by_hand(root, scratch / "native", native)[1]]
    pythons = [user.install(scratch / f"env{n}", wheel) for n, wheel in enumerate(wheels)]

    def timed(python: Path) -> Mapping[str, float]:
        command = [python, "-c", TIME_BENCHMARKS, root / "check.py"]
        return json.loads(subprocess.check_output(command, cwd=scratch))

    ours, theirs = in_turns([lambda python=python: timed(python) for python in pythons], 7)
    for benchmark in ours[0]:
        times = (statistics.median(run[benchmark] for run in side) for side in (ours, theirs))
        row(f"{name} `{benchmark}`, chosen variant", "`-march=native`", *times, "ms", 1 / 1.05)


def main() -> None:
    os.environ.pop("CCACHE_DIR", None)
    native = BuildOptions(flags=("-march=native",), defines={"GGML_NATIVE": True})
    for name in sys.argv[1:] or [*EDITS, "wheelset-kernels"]:
        with tempfile.TemporaryDirectory() as temporary:
            scratch = Path(temporary)
            if name in EDITS:
                root = sdists.adopt(name, scratch)
                building(name, root, scratch)
            else:
                root = shutil.copytree(REPOSITORY / "examples/kernels", scratch / "kernels")
                config = root / "pyproject.toml"
                config.write_text(config.read_text().replace("\ngpu = ", "\n# gpu = "))
                usage(*WHEELSET, "release", root, *steps(root, "build", "merge"))
            running(name, root, scratch, native)


if __name__ == "__main__":
    main()
