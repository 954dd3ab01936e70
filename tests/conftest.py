import os
import re
import signal
import subprocess

import pytest
from hypothesis import settings

from wheelset.system import host

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")

# A shell starts a background job with SIGINT ignored, and the tests' children would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# In CI a skipped test fails, unless its reason is one of these: no setup can cure them.
_EXPECTED_SKIPS = [
    r"needs (a CPU with )?AVX|needs a device with|and no GPU|this machine has",
    r"needs (nvcc|\S+/cuda\.h|hipcc|pypy3|user namespaces|Linux 6|Python 3\.)",
    r"cpufeature has no wheel|the wheels are for Python",
]
if (
    host.platform() != "linux-x86_64"
):  # the machine on which CI installs every emulator and compiler
    _EXPECTED_SKIPS += [
        r"needs? (Linux|an x86-64 host|qemu-x86_64|a compiler for|MinGW|bash 4|symbolic links)",
        r"wheelset setup --platform|Wine|needs (\S+-gcc|clang|llvm-mc|rustc|cargo|ziglang)",
    ]
if not host.platform().startswith("linux"):
    _EXPECTED_SKIPS += [r"needs (glslc|lavapipe|gcc|\S+\.h)|pyopencl"]
_IN_CI = os.environ.get("CI", "").lower() in ("1", "true")


def _fail_if_unexpected(report):
    if _IN_CI and report.skipped and not hasattr(report, "wasxfail"):
        reason = report.longrepr[2]
        if not any(re.search(pattern, reason) for pattern in _EXPECTED_SKIPS):
            report.outcome, report.longrepr = "failed", f"unexpected in CI: {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_if_unexpected((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_if_unexpected((yield))


@pytest.fixture(autouse=True, scope="session")
def _private_settings(tmp_path_factory):
    """Keep the machine's settings out of the tests, and the tests out of its cache."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [
            name
            for name in os.environ
            if name.startswith(("WHEELSET_", "GITHUB_", "RUNNER_", "CIBW_"))
        ]:
            patch.delenv(name)
        patch.setenv("WHEELSET_CACHE", str(tmp_path_factory.mktemp("loader-cache")))
        yield


@pytest.fixture(autouse=True)
def _unit_tests_start_no_process(request, monkeypatch):
    if request.node.nodeid.startswith("tests/unit/"):

        def refuse(self, arguments, *_, **__):
            pytest.fail(f"a unit test started a process: {arguments}")

        monkeypatch.setattr(subprocess.Popen, "__init__", refuse)
