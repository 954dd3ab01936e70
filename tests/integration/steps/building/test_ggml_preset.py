"""The `ggml` preset on a CMake project of that shape. test_adoption.py has the real ones."""

import pytest

from support import user
from support.user import needs_linux, needs_x86
from wheelset.formats import release_json

pytestmark = [pytest.mark.compiler, needs_linux, needs_x86]

FILES = {
    "pyproject.toml": """\
[build-system]
requires = ["scikit-build-core"]
build-backend = "scikit_build_core.build"
[project]
name = "sample"
version = "1.0"
[tool.wheelset]
preset = "ggml"
cpu = ["x86-64-v2"]
targets = ["native"]
sdist = false
""",
    "CMakeLists.txt": """\
cmake_minimum_required(VERSION 3.21)
project(sample C)
set(GGML_SSE42 OFF CACHE BOOL "" FORCE)
set(GGML_NATIVE ON)
add_subdirectory(ggml)
""",
    "ggml/CMakeLists.txt": """\
project(ggml C)
if(GGML_NATIVE OR GGML_CUDA_NCCL OR LLAMA_OPENSSL)
  message(FATAL_ERROR "this depends on the machine")
endif()
add_library(ggml-cpu SHARED cpu.c)
if(GGML_SSE42)
  target_compile_options(ggml-cpu PRIVATE -msse4.2)
endif()
install(TARGETS ggml-cpu DESTINATION sample)
""",
    "ggml/cpu.c": "int bits(unsigned x) { return __builtin_popcount(x); }",
    "src/sample/__init__.py": "import ctypes\nctypes.CDLL(f'{__path__[0]}/libggml-cpu.so')\n",
}


def test_switches_that_the_project_forces_are_taken_back_and_named(tmp_path):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    user.release(tmp_path)
    release = release_json.read(tmp_path / "dist")
    baseline, v2 = release.families[0].wheels.variants
    assert (baseline.overridden, v2.overridden) == (
        ["GGML_NATIVE=ON"],
        ["GGML_NATIVE=ON", "GGML_SSE42=OFF"],
    )
    assert "the project sets GGML_SSE42=OFF, which was overridden" in release.notes
