"""The same source and toolchain give the same bytes, wherever and whenever they are built."""

import os
import shutil
import sys
import time

import pytest

from support import offered, user
from wheelset.formats import release_json
from wheelset.pipeline.release import prepare
from wheelset.system import files
from wheelset.workspace.results import STEP_RECORD

pytestmark = [pytest.mark.compiler, user.needs_linux]

YEAR = 365 * 24 * 3600


def hashes(project):
    dist = project / "dist"
    found = {
        each.path: files.sha256(dist / each.path) for each in release_json.read(dist).artifacts
    }
    pages = {name: files.sha256(path) for name, path in files.listing(dist / "simple").items()}
    return found | pages


def release_as_someone_else(source, directory, *arguments, fake_clock=True):
    """Release a copy of the source with another path, date, time zone, umask and hash seed."""
    outputs = shutil.ignore_patterns("dist", ".nox", "__pycache__")
    project = shutil.copytree(source, directory / "un café" / "deeper", ignore=outputs)
    for path in project.rglob("*"):
        os.utime(path, (time.time() - YEAR,) * 2)
    # Here the date is not that of UTC, so the day differs even without a fake clock.
    zone = "AAA-14" if time.gmtime().tm_hour >= 10 else "AAA+12"
    later = ["faketime", "-f", "+40d"] if fake_clock and shutil.which("faketime") else []
    variables = {"TZ": zone, "PYTHONHASHSEED": "7", "CCACHE_DISABLE": "1", "NO_FAKE_STAT": "1"}
    command = [*later, sys.executable, "-m", "wheelset", "release", project, *arguments]
    user.run("sh", "-c", 'umask 077 && exec "$@"', "sh", *command, env=variables)
    return project


def test_two_clean_releases_of_the_sample_are_equal(tmp_path_factory, tmp_path):
    first = offered.dist(tmp_path_factory).parent
    assert len(hashes(first)) > 10
    assert hashes(release_as_someone_else(first, tmp_path)) == hashes(first)


@pytest.mark.slow
def test_two_clean_releases_of_the_reference_package_are_equal(tmp_path):
    outputs = shutil.ignore_patterns("dist", ".nox", "__pycache__")
    first = shutil.copytree(user.REPOSITORY / "examples/kernels", tmp_path / "a", ignore=outputs)
    # The gates take most of a release's time, and write none of its wheels.
    planned = prepare(first).plan.steps.values()
    steps = [f"--step={s.name}" for s in planned if s.kind not in ("audit", "verify", "gate")]
    user.release(first, *steps)
    second = release_as_someone_else(first, tmp_path, *steps, fake_clock=False)  # it hangs nvcc

    def archives(project):
        """The ordinary wheel is built untouched, so it holds the build's paths."""
        found = files.listing(project / ".nox/wheelset/steps").items()
        return {
            n: files.sha256(p)
            for n, p in found
            if not n.startswith("build-") and p.parent.name != "ordinary" and p.name != STEP_RECORD
        }

    assert any(name.startswith("merge-") for name in archives(first))
    assert archives(second) == archives(first)


@user.needs_qemu
@pytest.mark.emulator
def test_a_wheel_is_compressed_alike_on_any_cpu(tmp_path):
    code = (
        "import sys, pathlib; from wheelset.formats import wheels;"
        "data = pathlib.Path(sys.argv[2]).read_bytes()[:900_000];"
        "wheels.pack(sys.argv[1], {'a': data, 'b': data[:99_999], 'a-1.dist-info/WHEEL': b''})"
    )
    packed = set()
    for emulator in [], ["qemu-x86_64", "-cpu", "core2duo"], ["qemu-x86_64", "-cpu", "Nehalem"]:
        user.run(*emulator, sys.executable, "-c", code, tmp_path / "a", shutil.which("qemu-x86_64"))
        packed.add((tmp_path / "a").read_bytes())
    assert len(packed) == 1
