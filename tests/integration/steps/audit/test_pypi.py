"""The audit on other people's wheels, from PyPI."""

import os
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from support.user import needs_qemu, needs_x86, run
from wheelset.steps.audit import standalone
from wheelset.workspace import cross

pytestmark = pytest.mark.slow

PLATFORMS = {
    "linux": [f"manylinux_2_{minor}_x86_64" for minor in (5, 12, 17, 24, 26, 27, 28, 34)]
    + ["manylinux2014_x86_64"],
    "linux-arm": [f"manylinux_2_{minor}_aarch64" for minor in (17, 24, 26, 27, 28, 34)]
    + ["manylinux2014_aarch64"],
    "musl-arm": ["musllinux_1_2_aarch64"],
    "windows": ["win_amd64"],
    "windows-arm": ["win_arm64"],
    "macos": ["macosx_14_0_x86_64"],
    "macos-arm": ["macosx_14_0_arm64"],
}
POPULAR = tomllib.loads(Path(__file__).with_name("popular_wheels.toml").read_text())
WEAKEST = {"linux": "Opteron_G1", "linux-arm": "cortex-a53"}
MODELS = {"x86-64-v2": "Nehalem", "x86-64-v2-avx": "SandyBridge", "x86-64-v3": "Haswell"}
# NumPy itself needs SSE3, so the packages that import it are run on the first CPU that has that.
NUMPY, WITH_NUMPY = "numpy==2.2.6", "Opteron_G2"
ON_BOTH = ["cryptography", "grpcio", "psycopg2-binary", "scipy"]
UNDECIDED = {
    "linux": [
        *ON_BOTH,
        "backports.zstd",
        "blake3",
        "orjson",
        "pillow",
        "pynacl",
        "pyzmq",
        "tokenizers",
        "zstandard",
    ],
    "linux-arm": [*ON_BOTH, "numpy"],
}


def pip(command, platform, *arguments):
    options = ["--only-binary=:all:", "--python-version=3.11"]
    options += [f"--platform={tag}" for tag in PLATFORMS[platform]]
    run(sys.executable, "-m", "pip", command, *options, *arguments)


@pytest.fixture
def download(tmp_path):
    def fetch(requirement, platform="linux"):
        pip("download", platform, "--no-deps", f"--dest={tmp_path}", requirement)
        return next(tmp_path.glob("*.whl"))

    return fetch


@pytest.mark.parametrize(
    ("requirement", "platform"),
    [
        *(("pandas==3.1.2", platform) for platform in list(PLATFORMS)[2:]),
        *(("onnx==1.24.0", platform) for platform in ("windows", "windows-arm")),
        ("pywin32==312", "windows"),
        ("pydantic-core==2.50.5", "windows"),  # exception handlers that use AVX
        ("tiktoken==0.14.0", "macos"),  # zeros between functions
        ("xxhash==4.1.0", "macos"),  # a table of kernels, with its address in the index register
        ("libcst==1.10.0", "windows"),
        ("matplotlib==3.11.2", "windows"),
        ("matplotlib==3.11.2", "windows-arm"),
        ("greenlet==3.5.6", "windows"),
    ],
)
def test_wheels_of_other_systems_pass(download, requirement, platform):
    audit = standalone.audit(download(requirement, platform))
    assert audit.binaries
    assert audit.failures == []


@pytest.mark.parametrize(
    ("requirement", "platform", "file", "feature", "level"),
    [
        ("pywhispercpp==1.5.1", "linux", "libggml-cpu", "fma", "x86-64-v3"),
        ("pywhispercpp==1.5.1", "windows", "ggml-cpu", "fma", "x86-64-v3"),
        ("fht-cpu==1.0.1", "linux", "_core", "avx", "x86-64-v2-avx"),
    ],
)
def test_wheels_that_crash_on_older_cpus_fail(
    download, requirement, platform, file, feature, level
):
    wheel = download(requirement, platform)
    audit = standalone.audit(wheel)
    assert any(file in f.file and f.feature == feature and not f.exempt for f in audit.findings)
    assert audit.needs == {"x86_64": level}
    assert standalone.audit(wheel, level).failures == []


def dies(platform, model, site, code, trace=None):
    """Whether code meets an illegal instruction on a CPU model, or runs the one in `trace`."""
    command = ["qemu-x86_64", "-cpu", model, sys.executable]
    if platform == "linux-arm":
        python = cross.python_directory("linux-aarch64", (3, 11)) / "bin/python3.11"
        if not python.exists():
            pytest.skip(cross.setup_hint("linux-aarch64"))
        command = [
            "qemu-aarch64",
            "-L",
            cross.targets()["linux-aarch64"].sysroot,
            "-cpu",
            model,
            python,
        ]
    if trace:
        command[1:1] = ["-d", "in_asm", "-D", site / "trace"]
    environment = os.environ | {"PYTHONPATH": str(site), "OPENBLAS_NUM_THREADS": "1"}
    environment.pop("OPENBLAS_CORETYPE", None)
    result = subprocess.run(
        [*command, "-S", "-c", code], env=environment, capture_output=True, cwd=site
    )
    assert result.returncode in (0, -signal.SIGILL), result.stderr.decode()
    return bool(result.returncode) or bool(trace and trace in (site / "trace").read_text())


@needs_qemu
@needs_x86
@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the wheels are for Python 3.11")
@pytest.mark.parametrize(
    ("requirement", "platform"),
    [(name, each) for name, entry in POPULAR.items() for each in entry.get("platforms", WEAKEST)],
)
def test_the_verdict_on_a_popular_wheel_is_what_weaker_cpus_show(
    download, tmp_path, requirement, platform
):
    entry, wheel, site = POPULAR[requirement], download(requirement, platform), tmp_path / "site"
    audit, needs = standalone.audit(wheel), entry.get("needs") if platform == "linux" else None
    if requirement.partition("==")[0] in UNDECIDED[platform]:
        assert audit.verdict == "undecided"
    else:
        assert audit.verdict == ("fail" if needs else "pass"), audit.failures
        assert not needs or audit.needs == {"x86_64": needs}

    numpy = [NUMPY] if entry.get("numpy") else []
    pip("install", platform, "--no-compile", f"--target={site}", wheel, *numpy)
    weakest = WITH_NUMPY if numpy and platform == "linux" else WEAKEST[platform]
    assert dies(platform, weakest, site, entry["run"], needs and entry.get("trace")) == bool(needs)
    assert not needs or not dies(platform, MODELS[needs], site, entry["run"])
