"""What a wheel's tags promise, broken by real compilers and linkers."""

import pytest

from support.binaries import (
    ARM,
    COMPILERS,
    MAC_ARM,
    WINDOWS,
    X86,
    ZIG,
    compile_for,
    failing,
    require,
    wheel_of,
)
from support.user import run, wheelset
from wheelset.formats import binaries
from wheelset.planning.config import Exemption

pytestmark = pytest.mark.compiler

PLAIN = "int f(int x) { return x + 1; }"
STREAM = "#include <sstream>\nint f() { std::ostringstream s; s << 1; return s.str().size(); }"


def broken(wheel):
    return {finding.symbol: finding.message for finding in failing(wheel) if finding.kind == "tag"}


def test_an_executable_stack(tmp_path):
    (tmp_path / "seven.s").write_text(".globl seven\nseven: ret\n")
    wheel = wheel_of(X86, compile_for(X86, tmp_path, PLAIN, "seven.s", "-Wl,-z,execstack"))
    assert "glibc 2.41" in broken(wheel)["executable-stack"]
    exemption = Exemption(file="m.so", symbols=("executable-stack",), reason="trampolines")
    assert not failing(wheel, None, [exemption])
    assert not failing(
        wheel_of(X86, compile_for(X86, tmp_path, PLAIN, "seven.s", "-Wl,-z,noexecstack"))
    )


@pytest.mark.parametrize(
    ("size", "rules"), [(4096, ["page-size"]), (16384, ["page-size"]), (65536, [])]
)
def test_arm_page_alignment(tmp_path, size, rules):
    library = compile_for(ARM, tmp_path, PLAIN, f"-Wl,-z,max-page-size={size}")
    assert list(broken(wheel_of(ARM, library))) == rules


def test_glibc_and_libstdcxx_versions(tmp_path):
    source = "#include <unistd.h>\nint f(void *p) { return getentropy(p, 1); }"
    library = compile_for(X86, tmp_path, source)
    for tag in ("manylinux_2_24_x86_64", "manylinux2014_x86_64.manylinux_2_28_x86_64"):
        assert "GLIBC_2.25 for getentropy" in broken(wheel_of(tag, library))["symbol-version"]
    assert not failing(wheel_of("manylinux_2_25_x86_64", library))

    source = "#include <filesystem>\nauto f() { return std::filesystem::current_path(); }"
    library = compile_for(X86, tmp_path, source, "-std=c++17", language="cpp")
    assert "GLIBCXX_3.4.26" in broken(wheel_of("manylinux_2_28_x86_64", library))["symbol-version"]
    assert not failing(wheel_of(X86, library))


def test_a_static_libstdcxx_must_be_hidden(tmp_path):
    for flags, rules in (([], ["static-libstdc++"]), (["-Wl,--exclude-libs,ALL"], [])):
        library = compile_for(X86, tmp_path, STREAM, "-static-libstdc++", *flags, language="cpp")
        assert list(broken(wheel_of(X86, library))) == rules


def module(directory, function, name):
    source = f"void *{function}(void); void *PyInit_m(void) {{ return {function}(); }}"
    return compile_for(X86, directory, source, name=name)


def test_the_stable_abi(tmp_path):
    library = module(tmp_path, "PyType_GetName", "m.abi3.so")
    message = broken(wheel_of(X86, library, python="cp39-abi3"))["stable-abi"]
    assert "PyType_GetName, in the stable ABI only since Python 3.11" in message
    assert not failing(wheel_of(X86, library, python="cp311-abi3"))
    library = module(tmp_path, "PyCode_NewEmpty", "m.so")
    for python in ("cp311-abi3", "py3-none"):
        message = broken(wheel_of(X86, library, python=python))["stable-abi"]
        assert "PyCode_NewEmpty, outside the stable ABI" in message
    assert not failing(wheel_of(X86, library, python="cp311-cp311"))


@pytest.mark.parametrize(
    ("suffix", "python", "found"),
    [
        ("cpython-311-x86_64-linux-gnu", "cp311-cp311", True),
        ("cpython-313t-x86_64-linux-gnu", "cp313-cp313t", True),
        ("pypy311-pp73-x86_64-linux-gnu", "pp311-pypy311_pp73", True),
        ("abi3", "cp312-cp312", True),
        ("cpython-311-x86_64-linux-gnu", "cp311-abi3", False),
        ("cpython-311-x86_64-linux-gnu", "py3-none", False),
        ("cpython-311-x86_64-linux-gnu", "cp312-cp312", False),
        ("cpython-313-x86_64-linux-gnu", "cp313-cp313t", False),
        ("cpython-311-aarch64-linux-gnu", "cp311-cp311", False),
    ],
)
def test_module_suffixes(tmp_path, suffix, python, found):
    library = module(tmp_path, "PyModule_Create2", f"m.{suffix}.so")
    assert list(broken(wheel_of(X86, library, python=python))) == (
        [] if found else ["module-suffix"]
    )


def test_the_macos_deployment_target(tmp_path):
    library = compile_for(MAC_ARM, tmp_path, PLAIN, compiler=[*ZIG, "aarch64-macos.14.2"])
    assert "needs macOS 14.2" in broken(wheel_of(MAC_ARM, library))["macos-version"]
    assert not failing(wheel_of("macosx_14_0_arm64", library))


def importing(directory, dll, option="-l"):
    (directory / "other.def").write_text(f"LIBRARY {dll}\nEXPORTS\nother\n")
    dlltool = require([COMPILERS[WINDOWS][0].replace("gcc", "dlltool")])
    run(*dlltool, "-d", "other.def", option, "other.a", cwd=directory)
    source = "int other(void); int PyInit_m(void) { return other(); }"
    return compile_for(WINDOWS, directory, source, "other.a", name="m.pyd")


@pytest.mark.parametrize("dll", ["vcruntime140d", "vcruntime140_1d", "msvcp140d", "ucrtbased"])
def test_a_debug_runtime(tmp_path, dll):
    assert dll in broken(wheel_of(WINDOWS, importing(tmp_path, f"{dll}.dll")))["debug-runtime"]


def test_the_python_dll_must_fit_the_tag(tmp_path):
    library = importing(tmp_path, "python311.dll")
    assert not failing(wheel_of(WINDOWS, library, python="cp311-cp311"))
    assert "python311.dll" in broken(wheel_of(WINDOWS, library, python="cp311-abi3"))["stable-abi"]


def test_a_delay_loaded_dll_is_needed(tmp_path):
    importing(tmp_path, "late.dll")
    zig = require(ZIG[:3])
    run(*zig, "dlltool", "-m", "i386:x86-64", "-d", "other.def", "-l", "other.lib", cwd=tmp_path)
    source = "int other(void); int f(void) { return other(); } void __delayLoadHelper2(void) {}"
    (tmp_path / "m.c").write_text(source)
    run(
        *zig, "cc", "-target", "x86_64-windows-gnu", "-O2", "-c", "m.c", "-o", "m.obj", cwd=tmp_path
    )
    options = [
        "-dll",
        "-noentry",
        "-nodefaultlib",
        "-export:f",
        "-delayload:late.dll",
        "-out:m.dll",
    ]
    run(*zig, "lld-link", *options, "m.obj", "other.lib", cwd=tmp_path)
    assert binaries.read(tmp_path / "m.dll").needed == ("late.dll",)
    assert [f.symbol for f in failing(wheel_of(WINDOWS, tmp_path / "m.dll"))] == ["late.dll"]


@pytest.mark.parametrize(("target", "arch"), [("x86", "i686"), ("s390x", "s390x")])
def test_an_architecture_that_is_not_decoded_gets_the_other_checks(tmp_path, target, arch):
    source = "void *PyType_GetName(void); void *PyInit_m(void) { return PyType_GetName(); }"
    library = compile_for(X86, tmp_path, source, compiler=[*ZIG, f"{target}-linux-none"])
    tag = f"manylinux_2_17_{arch}"
    printed = wheelset("audit", wheel_of(tag, library, python="cp311-abi3")).stdout
    assert "instructions were not checked" in printed
    assert list(broken(wheel_of(tag, library, python="cp39-abi3"))) == ["stable-abi"]
