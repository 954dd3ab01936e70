"""Small libraries from real compilers, and wheels of them."""

import importlib.util
import shutil
import sys

import pytest

from support.user import run
from wheelset.formats import wheels
from wheelset.steps.audit import standalone

ZIG = [sys.executable, "-m", "ziglang", "cc", "-nostdlib", "-target"]
COMPILERS = {
    "manylinux_2_41_x86_64": ["x86_64-linux-gnu-gcc"],
    "manylinux_2_41_aarch64": ["aarch64-linux-gnu-gcc"],
    "win_amd64": ["x86_64-w64-mingw32-gcc"],
    "macosx_13_0_x86_64": [*ZIG, "x86_64-macos.13.0"],
    "macosx_13_0_arm64": [*ZIG, "aarch64-macos.13.0"],
}
X86, ARM, WINDOWS, MAC_X86, MAC_ARM = COMPILERS


def require(compiler):
    if not shutil.which(compiler[0]) or (
        "ziglang" in compiler and not importlib.util.find_spec("ziglang")
    ):
        pytest.skip(f"needs {' '.join(compiler)}")
    return compiler


def compile_for(platform, directory, source, *flags, name="m.so", language="c", compiler=None):
    compiler = require(compiler or COMPILERS[platform])
    if language == "cpp":
        compiler = [compiler[0].replace("gcc", "g++").replace("clang", "clang++"), *compiler[1:]]
    (directory / f"source.{language}").write_text(source)
    run(
        *compiler,
        "-O2",
        "-shared",
        "-fPIC",
        f"source.{language}",
        *flags,
        "-o",
        name,
        cwd=directory,
    )
    return directory / name


def wheel_of(platform, *paths, python="py3-none", directory="p"):
    wheel = paths[0].parent / f"p-1-{python}-{platform}.whl"
    members = {f"{directory}/{path.name}": path for path in paths}
    wheels.pack(wheel, {"p-1.dist-info/WHEEL": b"", **members})
    return wheel


def failing(wheel, *options):
    return [finding for finding in standalone.audit(wheel, *options).findings if not finding.exempt]
