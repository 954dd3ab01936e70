"""The reference package as users install it, on the CPUs that crash other packages."""

import json
import shutil

import pytest

from support import user
from support.user import needs_qemu, run
from wheelset.planning import catalogue

pytestmark = [pytest.mark.compiler, user.needs_linux]

SOURCE = user.REPOSITORY / "examples" / "kernels"
# The check compares each result with plain Python, and raises if one differs.
COMPUTE = f"""
import json, runpy, sys, wheelset_kernels
assert runpy.run_path({str(SOURCE / "check.py")!r})["check"]() and "numpy" not in sys.modules
maps = [line.split()[-1] for line in open("/proc/self/maps")]
print(json.dumps([path for path in maps if "_cpu.abi3" in path or "/variants/" in path]))
"""


def copy(directory):
    return shutil.copytree(SOURCE, directory, ignore=shutil.ignore_patterns("dist", ".nox"))


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    directory = tmp_path_factory.mktemp("reference")
    config = copy(directory / "kernels") / "pyproject.toml"
    config.write_text(config.read_text().replace("\ngpu = ", "\n# gpu = "))
    wheel = user.core_wheel(user.merge(config.parent), "wheelset-kernels")
    return user.install(directory / "env", "--no-index", wheel)


def level_that_ran(*command):
    explained = run(*command, "-m", "wheelset_kernels._wheelset", "--json").stdout
    level = json.loads(explained)["cpu"]["chosen"]
    (mapped,) = set(json.loads(run(*command, "-c", COMPUTE).stdout))
    is_baseline = catalogue.builtin().levels[level].base is None
    assert mapped.endswith(".so" if is_baseline else f".{level}")
    return level


@needs_qemu
@pytest.mark.emulator
@pytest.mark.parametrize(
    ("model", "level"),
    [
        ("core2duo", "x86-64"),
        ("Nehalem", "x86-64-v2"),
        ("Haswell,-xsave", "x86-64-v2"),
        ("Opteron_G4", "x86-64-v2-avx"),  # AVX without FMA3, as on an AMD FX-6100
        ("Haswell,-fma", "x86-64-v2-avx"),
        ("Haswell", "x86-64-v3"),
    ],
)
def test_each_cpu_gets_its_level_and_right_results(python, model, level):
    assert level_that_ran("qemu-x86_64", "-cpu", model, python) == level


@user.needs_x86
def test_this_machine_gets_its_best_by_the_kernels_own_account(python):
    with open("/proc/cpuinfo") as info:
        flags = next(line for line in info if line.startswith("flags")).split()
    best = {
        "x86-64-v4-vnni": "avx512_vnni",
        "x86-64-v4": "avx512vl",
        "x86-64-v3-vnni": "avx_vnni",
        "x86-64-v3": "avx2",
        "x86-64-v2-avx": "avx",
        "x86-64-v2": "sse4_2",
        "x86-64": "sse2",
    }
    assert level_that_ran(python) == next(level for level, flag in best.items() if flag in flags)


def test_a_plain_pip_install_works_without_wheelset(tmp_path):
    python = user.install(tmp_path / "env", copy(tmp_path / "kernels"))
    (mapped,) = set(json.loads(run(python, "-c", COMPUTE).stdout))
    assert "_wheelset" not in mapped
