"""Bindings of ggml, released for another system and for several Pythons."""

import collections
import hashlib
import shutil
import subprocess
import sys
import zipfile

import pytest

from support import act, sdists, user
from wheelset.formats import release_json
from wheelset.system import on_demand
from wheelset.workspace import cross, wine

pytestmark = [pytest.mark.slow, pytest.mark.adoption, user.needs_linux, user.needs_x86]

COMPLETE = """\
import sys, llama_cpp
model = llama_cpp.Llama(sys.argv[1], n_ctx=64, verbose=False)
answer = model("The capital of France is", max_tokens=1, temperature=0)["choices"][0]["text"]
print(llama_cpp._wheelset.cpu(), b"AVX2 = 1" in llama_cpp.llama_print_system_info(), answer)
"""


@pytest.mark.skipif(not wine.is_ready(), reason=cross.setup_hint("windows-x86_64"))
def test_llama_for_windows_runs_a_model_under_wine_at_two_levels(tmp_path):
    # Debian 12's mingw-w64 lacks a structure that ggml uses from Windows 8 on.
    config = 'cpu = ["x86-64", "x86-64-v3"]\ndefines.CMAKE_C_FLAGS = "-D_WIN32_WINNT=0x0601"\n'
    root = sdists.adopt("llama-cpp-python", sdists.DIRECTORY / "windows", config)
    user.release(root, "--platform=windows-x86_64", timeout=7200)
    assert not release_json.read(root / "dist").blockers
    wheel = user.core_wheel(root / "dist", "llama-cpp-python")
    with zipfile.ZipFile(wheel) as archive:
        contents = [archive.read(name) for name in archive.namelist()]
    dlls = collections.Counter(hashlib.sha256(c).digest() for c in contents if c[:2] == b"MZ")
    assert set(dlls.values()) == {1}

    model, converter = tmp_path / "model.gguf", user.install(tmp_path / "converter", "gguf")
    user.run(converter, user.REPOSITORY / "benchmarks/llama.py", "convert", model)
    original = cross.python_directory("windows-x86_64")
    home = shutil.copytree(original, tmp_path / "python")
    target = ["--python-platform=windows", f"--python-version={original.name}"]
    target += [f"--python={sys.executable}", f"--target={home / 'Lib/site-packages'}"]
    user.run(on_demand.uv(), "pip", "install", *target, f"--find-links={root / 'dist'}", wheel)
    command = wine.command(home / "python.exe", "-c", COMPLETE, wine.path(model))
    for level, has_avx2 in (("x86-64", "False"), ("x86-64-v3", "True")):
        env = wine.variables() | {"WHEELSET_CPU": level}
        said = subprocess.run(command, env=env, input="", capture_output=True, text=True)
        assert said.stdout.split() == [level, has_avx2, "Paris"], said.stderr


def test_pywhispercpp_has_one_vulkan_wheel_for_three_pythons():
    config = 'cpu = ["x86-64"]\ngpu = ["vulkan"]\nsdist = false\n'
    root = sdists.adopt("pywhispercpp", sdists.DIRECTORY / "pythons", config)
    pythons = [f"--python={act.program(f'python3.{n}', f'python 3.{n}.*')}" for n in (11, 12, 13)]
    user.wheelset("setup", root, *pythons)
    user.release(root, *pythons, timeout=7200)
    record = release_json.read(root / "dist")
    assert (len(record.families), record.blockers) == (3, [])
    (wheel,) = {family.wheels.backends["vulkan"] for family in record.families}
    assert "-py3-none-" in wheel
    assert {family.evidence("vulkan") for family in record.families} == {"ran in software"}
