"""Faults and risks that a file shows, made by real compilers and linkers."""

import shutil
import struct

import pytest

from support.binaries import (
    ARM,
    COMPILERS,
    MAC_ARM,
    WINDOWS,
    X86,
    compile_for,
    failing,
    require,
    wheel_of,
)
from support.user import run
from wheelset.formats import wheels
from wheelset.steps.audit import device_code, standalone, tags

pytestmark = pytest.mark.compiler

PLAIN = "int f(int x) { return x + 1; }\nint g(int *p) { return *p; }"


def warnings(wheel):
    audit = standalone.audit(wheel)
    assert audit.verdict == "pass", audit.failures
    return "\n".join(audit.warnings)


def rules(wheel):
    return [finding.symbol for finding in failing(wheel)]


def test_a_misaligned_segment_fails(tmp_path):
    library = compile_for(X86, tmp_path, PLAIN)
    content = bytearray(library.read_bytes())
    table, count = struct.unpack_from("<Q16xH", content, 32)
    code = [at for at in range(table, table + 56 * count, 56) if content[at] == 1][1]
    content[code + 8] += 16
    library.write_bytes(content)
    assert rules(wheel_of(X86, library)) == ["page-size"]


def test_an_edit_after_signing_fails(tmp_path):
    library = compile_for(MAC_ARM, tmp_path, PLAIN, "-Wl,-install_name,@rpath/one.dylib")
    assert not rules(wheel_of(MAC_ARM, library))
    library.write_bytes(library.read_bytes().replace(b"one.dylib", b"two.dylib"))
    assert rules(wheel_of(MAC_ARM, library)) == ["code-signature"]


def test_a_symbol_that_nothing_defines_fails_on_macos(tmp_path):
    source = "int codec(void), PyErr_Clear(void); int f(void) { return codec() + PyErr_Clear(); }"
    user = compile_for(MAC_ARM, tmp_path, source, "-Wl,-undefined,dynamic_lookup")
    (finding,) = failing(wheel_of(MAC_ARM, user))
    assert finding.message.startswith("needs codec, which")
    codec = compile_for(MAC_ARM, tmp_path, "int codec(void) { return 1; }", name="c.dylib")
    assert not rules(wheel_of(MAC_ARM, user, codec))


def linked_by(minor, library):
    content = bytearray(library.read_bytes())
    at = int.from_bytes(content[60:64], "little") + 26
    content[at : at + 2] = 14, minor
    library.write_bytes(content)
    return library


def test_a_mutex_needs_a_new_cxx_runtime(tmp_path):
    runtime = compile_for(WINDOWS, tmp_path, "void _Mtx_lock(void) {}", name="msvcp140.dll")
    source = "void _Mtx_lock(void); void f(void) { _Mtx_lock(); }"
    user = linked_by(44, compile_for(WINDOWS, tmp_path, source, runtime.name, name="m.dll"))
    assert "std::mutex" in warnings(wheel_of(WINDOWS, user))
    assert rules(wheel_of(WINDOWS, user, linked_by(29, runtime))) == ["c++-runtime"]
    assert not rules(wheel_of(WINDOWS, user, linked_by(44, runtime)))
    assert not warnings(wheel_of(WINDOWS, linked_by(39, user)))


@pytest.mark.parametrize("platform", [X86, ARM])
def test_static_tls(tmp_path, platform):
    source = "__thread char space[1200]; char *f(void) { return space; }"
    assert not warnings(wheel_of(platform, compile_for(platform, tmp_path, source)))
    library = compile_for(platform, tmp_path, source, "-ftls-model=initial-exec")
    assert "1,200 bytes of static TLS" in warnings(wheel_of(platform, library))


@pytest.mark.parametrize("platform", [X86, ARM])
def test_an_unoptimised_build(tmp_path, platform):
    assert not warnings(wheel_of(platform, compile_for(platform, tmp_path, PLAIN)))
    library = compile_for(platform, tmp_path, PLAIN, "-O0", "-s")
    assert "without optimisation" in warnings(wheel_of(platform, library))


@pytest.mark.parametrize(
    ("body", "warned"),
    [
        ("PyModule_Create2();", True),
        ("PyModule_Create2(); PyUnstable_Module_SetGIL();", False),
        ("static long slots[] = {2, 0}; PyModuleDef_Init(slots);", True),
        ("static long slots[] = {4, 1}; PyModuleDef_Init(slots);", False),
    ],
)
def test_a_module_that_turns_the_gil_on(tmp_path, body, warned):
    source = "void PyModule_Create2(), PyUnstable_Module_SetGIL(), PyModuleDef_Init();"
    module = compile_for(X86, tmp_path, f"{source} void PyInit_m(void) {{ {body} }}", "-std=c11")
    assert ("GIL" in warnings(wheel_of(X86, module, python="cp314-cp314t"))) == warned
    assert not warnings(wheel_of(X86, module, python="cp314-cp314"))


def test_bundled_libraries(tmp_path):
    names = ["libgomp-a34b3233.so.1", "libomp.so"]
    copies = {f"p.libs/{name}": compile_for(X86, tmp_path, PLAIN, name=name) for name in names}
    user = compile_for(X86, tmp_path, PLAIN, "-Wl,--no-as-needed", *names)
    wheel = tmp_path / f"tiny-1-py3-none-{X86}.whl"
    licence = {"tiny-1.dist-info/licenses/LICENSE": b"libomp is under the Apache licence."}
    wheels.pack(wheel, {"tiny-1.dist-info/WHEEL": b"", "p/m.so": user, **copies, **licence})
    openmp, unlicensed, soname = warnings(wheel).splitlines()
    assert "two OpenMP runtimes" in openmp
    assert "bundles libgomp-a34b3233.so.1, which no licence file" in unlicensed
    assert soname.startswith("warning: libomp.so: if another package")


def test_glibc_is_checked_without_auditwheel(tmp_path, monkeypatch):
    source = "#include <unistd.h>\nint f(void *p) { return getentropy(p, 1); }"
    wheel = wheel_of("manylinux_2_24_x86_64", compile_for(X86, tmp_path, source))
    monkeypatch.setattr(tags.importlib.util, "find_spec", lambda name: None)
    monkeypatch.setattr(tags, "policies", tags.policies.__wrapped__)
    audit = standalone.audit(wheel)
    assert [finding.symbol for finding in audit.findings] == ["symbol-version"]
    assert "auditwheel is not installed" in audit.warnings[0]


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_fat_binary_of_nvccs_link_step_does_not_count(tmp_path):
    require(COMPILERS[X86])
    (tmp_path / "k.cu").write_text("__global__ void k() {}")
    packed = ["-Xfatbin", "-compress-all"]
    run("nvcc", "-arch=sm_90", "-Xcompiler", "-fPIC", *packed, "-c", "k.cu", cwd=tmp_path)
    for options in ([], packed):
        run("nvcc", "--shared", *options, "k.o", "-o", "k.so", cwd=tmp_path)
        (unit,) = device_code.find(tmp_path / "k.so").units
        assert unit.architectures == {"sm_90", "compute_90"}
