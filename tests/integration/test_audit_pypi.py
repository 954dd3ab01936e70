"""The audit on other people's wheels, from PyPI."""

import sys

import pytest

from support.user import run
from wheelset.planning.config import Exemption
from wheelset.steps.audit import standalone

pytestmark = pytest.mark.slow

PLATFORMS = {
    "linux": [f"manylinux_2_{minor}_x86_64" for minor in (17, 24, 27, 28)],
    "linux-arm": [f"manylinux_2_{minor}_aarch64" for minor in (17, 24, 27, 28)],
    "musl-arm": ["musllinux_1_2_aarch64"],
    "windows": ["win_amd64"],
    "windows-arm": ["win_arm64"],
    "macos": ["macosx_14_0_x86_64"],
    "macos-arm": ["macosx_14_0_arm64"],
}
BASELINE = """
    cffi==2.1.1 contourpy==1.3.3 greenlet==3.5.6 kiwisolver==1.5.1 markupsafe==3.0.4
    matplotlib==3.11.2 msgspec==0.23.0 pandas==3.1.2 psutil==7.2.2 pyyaml==6.0.5
    scikit-learn==1.9.1 ujson==6.1.0
"""


@pytest.fixture
def download(tmp_path):
    def fetch(requirement, platform="linux"):
        options = [
            "--no-deps",
            "--only-binary=:all:",
            "--python-version=3.11",
            f"--dest={tmp_path}",
        ]
        options += [f"--platform={tag}" for tag in PLATFORMS[platform]]
        run(sys.executable, "-m", "pip", "download", *options, requirement)
        return next(tmp_path.glob("*.whl"))

    return fetch


@pytest.mark.parametrize(
    ("requirement", "platform"),
    [
        *((requirement, "linux") for requirement in BASELINE.split()),
        *(("pandas==3.1.2", platform) for platform in list(PLATFORMS)[1:]),
        ("matplotlib==3.11.2", "windows"),
        ("matplotlib==3.11.2", "windows-arm"),
        ("greenlet==3.5.6", "windows"),
    ],
)
def test_baseline_wheels_pass(download, requirement, platform):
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


def test_numpy_needs_v2_once_its_dispatch_is_exempt(download):
    dispatching = ("libscipy_openblas*", "_multiarray_umath*", "_simd*", "_umath_tests*")
    exemptions = [Exemption(file=glob, reason="dispatch") for glob in dispatching]
    audit = standalone.audit(download("numpy==2.4.6"), "x86-64-v2", exemptions)
    assert (audit.needs, audit.failures) == ({"x86_64": "x86-64-v2"}, [])
