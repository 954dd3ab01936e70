"""Wheels on PyPI that crash on CPUs which their tags accept."""

import json
import sys

import pytest

from support import user

pytestmark = [pytest.mark.slow, pytest.mark.emulator, user.needs_linux, user.needs_qemu]

WHISPER = """\
import _pywhispercpp
def check():
    return {"length": [len(_pywhispercpp.whisper_print_system_info())]}
"""
FHT = """\
import fht_cpu, numpy
def check():
    x = numpy.arange(256, dtype=numpy.float32)
    fht_cpu.fht(x)
    return {"transform": x}
"""


def verify(directory, requirement, check, *targets):
    options = ["--no-deps", "--only-binary=:all:", "--dest", directory]
    user.run(sys.executable, "-m", "pip", "download", *options, requirement)
    (directory / "check.py").write_text(check)
    arguments = [*directory.glob("*.whl"), "--check", directory / "check.py", "--json"]
    result = user.wheelset("verify", *arguments, *(f"--target=qemu:{t}" for t in targets), code=1)
    (verdict,) = json.loads(result.stdout)["wheels"]
    return [f"{cell['status']}: {cell['reason']}" for cell in verdict["cells"]]


def test_pywhispercpp_needs_fma(tmp_path):
    old, new = verify(tmp_path, "pywhispercpp==1.5.1", WHISPER, "Opteron_G4", "Haswell")
    for words in ("failed: ", "libggml-cpu", "ggml_cpu_init", "vfmadd213ss", "needs fma"):
        assert words in old
    assert new == "passed: check"


def test_fht_cpu_needs_avx_and_numpy_needs_v2(tmp_path):
    oldest, old, new = verify(tmp_path, "fht-cpu==1.0.1", FHT, "core2duo", "Nehalem", "Haswell")
    assert oldest.startswith("untested: numpy, a dependency")
    for words in ("failed: ", "fht_cpu/_core", "`v", "needs avx"):
        assert words in old
    assert new == "passed: check"
