"""Ten projects that we did not write, released with no edit to their source.

The projects and their caches stay in `.nox/adoption` (or ADOPTION_DIRECTORY), beside `results.md`.
"""

import os
import shutil
import sys
from pathlib import Path

import pytest

from support import sdists, user
from support.user import needs_linux, needs_qemu
from wheelset.formats import release_json, timings
from wheelset.steps.gate.report import view

pytestmark = [pytest.mark.slow, pytest.mark.adoption, needs_linux, needs_qemu]

DIRECTORY = Path(os.environ.get("ADOPTION_DIRECTORY", user.REPOSITORY / ".nox" / "adoption"))
HARD_CODED = "fht-cpu"


@pytest.fixture(scope="module")
def table():
    rows = []
    yield rows
    head = "| Project | Config lines | Variants | Wheel | Best speed-up |\n"
    (DIRECTORY / "results.md").write_text(head + "|---|--:|--:|--:|---|\n" + "".join(rows))


@pytest.mark.parametrize("name", [name for name in sdists.VERSIONS if name != HARD_CODED])
def test_it_releases_from_config_alone(name, table):
    lines = len((sdists.ADOPTION / name / "config.toml").read_text().splitlines())
    assert lines <= 10
    root = sdists.adopt(name, DIRECTORY)
    user.wheelset("setup", root)
    user.release(root, timeout=7200)

    release = release_json.read(root / "dist")
    (family,) = release.families
    assert not release.incomplete and not release.refusals and not family.untested_targets
    # No emulator has these, so it takes a CPU that does.
    assert all("v4" in level or "vnni" in level for level in family.untested)
    passed = {cell.target: cell.variant for cell in family.cells if cell.status == "passed"}
    if "x86-64-v2-avx" not in family.wheels.left_out:
        assert passed["qemu:Opteron_G4"] == "x86-64-v2-avx"
        assert passed["qemu:Haswell"] == "x86-64-v3"

    gains = [
        (gain.value, benchmark, variant)
        for variant, samples in family.samples.items()
        for benchmark, gain in timings.speedups(samples, family.samples["x86-64"]).items()
    ]
    size = (root / "dist" / family.wheels.core).stat().st_size
    table.append(
        f"| {name} {release.version} | {lines} | {len(family.wheels.variants)} | {view.size(size)} "
        f"| {'{:.2f}x ({}, `{}`)'.format(*max(gains))} |\n"
    )


@pytest.mark.parametrize("name", sdists.TUNED)
def test_tune_keeps_levels_only_where_they_pay(name):
    verdict = user.wheelset("tune", sdists.adopt(name, DIRECTORY), timeout=3600).stdout
    pays = name in ("argon2-cffi-bindings", "annoy")
    assert verdict.startswith("Variants are worth" if pays else "Variants are not worth")
    assert verdict.endswith('cpu = ["x86-64"]\n') != pays


def test_hard_coded_flags_give_way_to_each_level():
    root = sdists.adopt(HARD_CODED, DIRECTORY)
    user.release(root)
    release = release_json.read(root / "dist")
    assert not release.blockers
    assert "the project sets -mavx, which was overridden" in release.notes
    cells = release.families[0].cells
    passed = {cell.target: cell.variant for cell in cells if cell.status == "passed"}
    assert (passed["qemu:core2duo"], passed["qemu:Nehalem"]) == ("refused", "x86-64-v2")


def test_llamas_cuda_backend_compiles_with_the_fetched_toolkits(tmp_path):
    """Only its main file, which includes the most; the kernels would take hours."""
    config = """\
cpu = ["x86-64"]
gpu = ["cuda", "cuda-12"]
backends.cuda.requires.architectures = ["sm_120a"]
backends.cuda-12.requires.architectures = ["sm_60"]
defines = { LLAMA_BUILD_TOOLS = false, LLAMA_BUILD_COMMON = false, LLAVA_BUILD = false }
environment.LDFLAGS = "-Wl,--allow-shlib-undefined"
"""
    root = sdists.adopt("llama-cpp-python", tmp_path, config)
    for path in root.glob("vendor/llama.cpp/ggml/src/ggml-cuda/**/*.cu"):
        if "fattn-vec" in path.name:  # CMake asks for these by name
            path.write_text("")
        elif path.name != "ggml-cuda.cu":
            path.unlink()
    env = {"PATH": user.path_without("nvcc")}
    user.wheelset("setup", root, env=env)
    user.release(root, env=env, timeout=3600)
    (family,) = release_json.read(root / "dist").families
    code = {name: each for audit in family.audits for name, each in audit.gpu_code.items()}
    assert (code["cuda"], code["cuda-12"]) == (["sm_120a"], ["sm_60"])


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_tool_works_installed_away_from_its_checkout(origin, tmp_path):
    requirement = f"git+{user.REPOSITORY.as_uri()}"
    if origin == "wheel":
        user.run(sys.executable, "-m", "build", "--outdir", tmp_path, user.REPOSITORY)
        requirement = user.core_wheel(tmp_path, "wheelset")
    python = user.install(tmp_path / "tool", requirement)
    root = sdists.adopt("soxr", DIRECTORY)
    shutil.rmtree(root / ".nox/wheelset/steps", ignore_errors=True)
    user.run(python.with_name("nox"), "-s", "release", cwd=root)

    (family,) = release_json.read(root / "dist").families
    passed = {cell.target: cell.variant for cell in family.cells if cell.status == "passed"}
    assert passed["qemu:Opteron_G4"] == "x86-64-v2-avx"
    assert passed["qemu:core2duo"] == "x86-64"
