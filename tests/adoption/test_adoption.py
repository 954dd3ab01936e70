"""Projects that we did not write, released with no edit to their source.

The projects and their caches stay in `.nox/adoption` (or ADOPTION_DIRECTORY), beside `results.md`.
"""

import re
import shutil
import sys

import pytest

from support import releases, sdists, user
from support.user import needs_linux, needs_qemu
from wheelset.formats import release_json, timings

pytestmark = [pytest.mark.slow, pytest.mark.adoption, needs_linux, needs_qemu]

# These hard-code flags that nothing guards, so the first build stops with the baseline to set.
BASELINES = {"fht-cpu": "x86-64-v2-avx", "mappy": "x86-64-v2", "cityhash": "x86-64-v2+aes"}


@pytest.fixture(scope="module")
def table():
    rows = []
    yield rows
    head = "| Project | Variants | Wheel | Of the ordinary wheel's size | Speed |\n"
    with (sdists.DIRECTORY / "results.md").open("a") as file:
        file.write(head + "|---|--:|--:|--:|---|\n" + "".join(rows))


@pytest.mark.parametrize("name", sdists.VERSIONS)
def test_it_releases_from_config_alone(name, table):
    assert len((sdists.ADOPTION / name / "config.toml").read_text().splitlines()) <= 10
    root = sdists.adopt(name, sdists.DIRECTORY)
    user.wheelset("setup", root)
    if name in BASELINES:
        message = releases.refusal(root)
        assert f'baseline = "{BASELINES[name]}"' in message
        assert not re.search(r"build-linux-x86_64-x86", message)
        releases.follow(root, message, "baseline")
    user.release(root, timeout=7200)

    release = release_json.read(root / "dist")
    (family,) = release.families
    assert not release.blockers
    passed = {cell.target: cell.variant for cell in family.cells if cell.status == "passed"}
    shipped = [each.name for each in family.wheels.variants if not each.backend]
    for target, level in (("qemu:Opteron_G4", "x86-64-v2-avx"), ("qemu:Haswell", "x86-64-v3")):
        assert level not in shipped or passed[target] == level
    assert ("ordinary", "passed") in [(cell.variant, cell.status) for cell in family.cells]

    best = [level for level in shipped if level in family.samples][-1]
    speed = timings.speedup(family.samples[best], family.samples["ordinary"])
    size = (root / "dist" / family.wheels.core).stat().st_size
    if name == "mappy":
        assert size <= 1.5 * family.wheels.ordinary_size
    table.append(
        f"| {name} {release.version} | {len(family.wheels.variants)} | {size / 1e6:.1f} MB "
        f"| {size / family.wheels.ordinary_size:.2f} | {speed.as_ratio()} at `{best}` |\n"
    )


@pytest.mark.parametrize("name", sdists.TUNED)
def test_tune_keeps_levels_only_where_they_pay(name):
    verdict = user.wheelset("tune", sdists.adopt(name, sdists.DIRECTORY), timeout=3600).stdout
    pays = name in ("argon2-cffi-bindings", "annoy")
    assert verdict.startswith("Variants are worth" if pays else "Variants are not worth")
    assert verdict.endswith('cpu = ["x86-64"]\n') != pays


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
    root = sdists.adopt("soxr", sdists.DIRECTORY)
    shutil.rmtree(root / ".nox/wheelset/steps", ignore_errors=True)
    user.run(python.with_name("nox"), "-s", "release", cwd=root)

    (family,) = release_json.read(root / "dist").families
    passed = {cell.target: cell.variant for cell in family.cells if cell.status == "passed"}
    assert passed["qemu:Opteron_G4"] == "x86-64-v2-avx"
    assert passed["qemu:core2duo"] == "x86-64"
