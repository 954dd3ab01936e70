"""Building spglib for five Pythons at three levels, beside cibuildwheel once per level.

Both sides build in the container tests' image, with conda-forge's Pythons mounted, run no tests,
and start with no compiler cache. A container's processes are not our children, so the CPU time is
the whole machine's. It takes about a quarter of an hour.
"""

import os
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

from measure import REPOSITORY, WHEELSET, Usage, compare, usage

sys.path.insert(0, str(REPOSITORY / "tests"))

from support import containers, sdists
from wheelset.system import conda

MINORS = range(11, 16)
LEVELS = ["x86-64", "x86-64-v3", "x86-64-v4"]
REQUIREMENTS = ["numpy~=2.0", "pybind11", "scikit-build-core", "setuptools-scm"]
SETUP = """
for minor in {minors}; do
  /pythons/$minor/bin/python3 -m venv /opt/python/cp3$minor-cp3$minor
  /opt/python/cp3$minor-cp3$minor/bin/pip install --upgrade pip auditwheel build patchelf
done
ln -s cp311-cp311 /opt/python/cp39-cp39
"""


def with_pythons(scratch: Path) -> dict[str, str]:
    """The variables under which cibuildwheel finds the five."""
    env = containers.variables()
    for minor in MINORS:
        build = "*_cpython" if minor < 13 else f"*_cp3{minor}"
        conda.fetch("linux-64", [f"python 3.{minor}.* {build}"], scratch / "pythons" / str(minor))
        options = [
            f"--dest={scratch / 'more'}",
            "--only-binary=:all:",
            f"--python-version=3.{minor}",
        ]
        usage(sys.executable, "-m", "pip", "download", *options, *REQUIREMENTS)
    (scratch / "opt").mkdir()
    mounts = {"pythons": "/pythons", "more": "/more", "opt": "/opt/python"}
    volumes = [f"--volume={scratch / name}:{place}" for name, place in mounts.items()]
    script = SETUP.format(minors=" ".join(map(str, MINORS)))
    image = env["CIBW_MANYLINUX_X86_64_IMAGE"]
    usage("podman", "run", "--rm", *volumes, image, "bash", "-ec", script, env=env)
    return env | {
        "CIBW_CONTAINER_ENGINE": "; create_args: ".join([env["CIBW_CONTAINER_ENGINE"], *volumes]),
        "CIBW_BUILD": " ".join(f"cp3{minor}-manylinux_x86_64" for minor in MINORS),
        "CIBW_ENVIRONMENT": 'PIP_FIND_LINKS="/wheels /more"',
        "CIBW_TEST_SKIP": "*",
        "CIBW_AUDIT_COMMAND": "",
    }


def whole_machine(*command: object, cwd: Path, env: dict[str, str]) -> Usage:
    def busy() -> float:
        user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
        return (user + nice + system) / os.sysconf("SC_CLK_TCK")

    before = busy()
    return replace(usage(*command, cwd=cwd, env=env), cpu=busy() - before)


def built(root: Path, env: dict[str, str]) -> Usage:
    steps = [*(f"build-linux-x86_64-{level}" for level in LEVELS), "merge-linux-x86_64"]
    used = whole_machine(*WHEELSET, "release", *(f"--step={s}" for s in steps), cwd=root, env=env)
    assert len(list(root.glob(".nox/wheelset/steps/merge-*/*.whl"))) == len(MINORS)
    return used


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary:
        scratch = Path(temporary)
        env = with_pythons(scratch)
        root = sdists.adopt("spglib", scratch, f'cpu = {LEVELS}\nbuilder = "cibuildwheel"\n')
        plain, listed = (shutil.copytree(root, scratch / name) for name in ("plain", "listed"))
        with (listed / "pyproject.toml").open("a") as file:
            file.write('baseline-sources = ["python/*"]\n')
        ours = {"": built(root, env), ", bindings in `baseline-sources`": built(listed, env)}
        theirs = Usage(0, 0, 0)
        for level in LEVELS:
            flags = f"{env['CIBW_ENVIRONMENT']} CFLAGS=-march={level} CXXFLAGS=-march={level}"
            command = [sys.executable, "-m", "cibuildwheel", f"--output-dir={scratch / level}"]
            theirs += whole_machine(*command, cwd=plain, env=env | {"CIBW_ENVIRONMENT": flags})
    for how, used in ours.items():
        work = f"spglib for {len(MINORS)} Pythons at {len(LEVELS)} levels{how}"
        compare(work, "cibuildwheel once per level", used, theirs, 2, "cpu")


if __name__ == "__main__":
    main()
