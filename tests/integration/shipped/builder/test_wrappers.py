"""What the compiler wrappers make of one command, with the real compilers."""

import json
import re
import shutil
import sys

import pytest

from support.user import needs_linux, needs_x86, run
from support.wrappers import Wrapped
from wheelset.planning import catalogue
from wheelset.shipped.builder import container, prepare, rustc

pytestmark = [pytest.mark.compiler, needs_linux, needs_x86]

CLANG = pytest.param(
    "clang", marks=pytest.mark.skipif(not shutil.which("clang"), reason="needs clang")
)
both_compilers = pytest.mark.parametrize("cc", ["gcc", CLANG])


def features(wrapped, command):
    defined = wrapped.run(f"{command} -dM -E -xc /dev/null")
    return set(re.findall(r"__(SSSE3|SSE4_2|AVX|AVX2|AVX512F|AES)__", defined))


V3 = {"SSSE3", "SSE4_2", "AVX", "AVX2"}


@both_compilers
def test_flags_are_added_and_only_native_gives_way(tmp_path, cc):
    responses = {"outer.rsp": "'-DA=b c' @inner.rsp", "inner.rsp": "-march=native -maes"}
    low, high = (Wrapped(tmp_path / n, responses, n) for n in ("x86-64", "x86-64-v3"))
    for own, at_baseline in {
        "-march=native": set(),
        "-mtune=native -maes": {"AES"},
        "-march=core2": {"SSSE3"},
        "-mavx512f": V3 | {"AVX512F"},
        "@outer.rsp": {"AES"},
    }.items():
        assert features(low, f"{cc} {own}") == at_baseline
        assert features(high, f"{cc} {own}") == at_baseline | V3
    assert features(high, f"{cc} -mno-avx2") == V3 - {"AVX2"}
    assert features(high, f"{cc} -m32") == set()


def test_native_tuning_stays_unless_the_whole_cpu_was_native(tmp_path):
    """Tuned for AMD's Zen, GCC leaves unfused a sum that it otherwise fuses."""
    wrapped = Wrapped(tmp_path, {})
    tuning = "gcc {} -Q --help=target | grep -e '-mtune=.*[a-z0-9]$'".format
    alone = tuning("-mtune=native -mfma")
    assert wrapped.run(alone) == wrapped.ordinary(alone)
    assert wrapped.run(tuning("-march=native -mtune=native")) == wrapped.run(tuning(""))


def test_override_flags_give_way(tmp_path):
    wrapped = Wrapped(tmp_path, {}, "x86-64-v2", 'override-flags = ["-mavx2", "-march=haswell"]')
    assert features(wrapped, "cc -march=haswell -mavx2 -maes") == {"SSSE3", "SSE4_2", "AES"}


def test_a_compiler_that_a_launcher_names_by_its_path_gets_the_level(tmp_path):
    command = f"$CMAKE_C_COMPILER_LAUNCHER {shutil.which('gcc')}"
    assert features(Wrapped(tmp_path, {}), command) == V3


@pytest.mark.skipif(not shutil.which("gfortran"), reason="needs gfortran")
def test_fortran_keeps_its_flags_and_fuses_only_with_its_own(tmp_path):
    source = "function f(a, b, c)\nreal(8) f, a, b, c\nf = a * b + c\nend"
    wrapped = Wrapped(tmp_path, {"f.f90": source})
    for own, fuses in (("", False), ("-mfma", True), ("-march=native", True)):
        code = wrapped.run(f"gfortran -O2 {own} -S f.f90 -o -")
        assert ("vfmadd" in code, "vaddsd" in code) == (fuses, not fuses)


def test_a_command_that_is_wholly_in_a_response_file_compiles(tmp_path):
    wrapped = Wrapped(
        tmp_path, {"k.c": "int k(int m, int n) { return m >> n; }", "k.rsp": "-O2 -c k.c -o k.o"}
    )
    assert "sarx" in wrapped.run("gcc @k.rsp && objdump -d k.o")


PLAIN = "double f(double a, double b, double c) { return a * b + c; }\n"
TARGETED = '__attribute__((target("fma"))) ' + PLAIN.replace(" f(", " g(")
COMPLEX = """void f(double *restrict c, const double *a, const double *b, int n) {
    for (int i = 0; i < 2 * n; i += 2) {
        c[i] = a[i] * b[i] - a[i + 1] * b[i + 1];
        c[i + 1] = a[i] * b[i + 1] + a[i + 1] * b[i];
    } }"""
SUM = "float f(const float *x, int n) { float s = 0; while (n--) s += x[n] * x[n]; return s; }"


def arithmetic(disassembly):
    """For each function, whether it fuses."""
    functions = re.findall(r"(?s)<(\w+)>:\n(.*?)(?:\n\n|\Z)", disassembly)
    return {name: bool(re.search(r"vfn?m", code)) for name, code in functions}


@both_compilers
def test_code_fuses_where_the_ordinary_build_does_and_nowhere_else(tmp_path, cc):
    sources = {"plain.c": PLAIN, "both.c": PLAIN + TARGETED, "complex.c": COMPLEX}
    wrapped = Wrapped(tmp_path, sources)
    for flags, name in [
        *((flags, "plain.c") for flags in ("", "-mfma", "-mavx2", "-march=haswell", "-Ofast")),
        *((flags, "plain.c") for flags in ("-ffast-math", "-ffp-contract=fast")),
        ("", "both.c"),
        ("-mavx", "both.c"),
        ("-mtune=native", "both.c"),
        ("", "complex.c"),
    ]:
        command = f"{cc} -O3 {flags} -c {name} -o k.o && objdump -d k.o"
        assert arithmetic(wrapped.run(command)) == arithmetic(wrapped.ordinary(command)), command


@both_compilers
def test_fast_math_sums_keep_their_order_unless_the_config_allows_another(tmp_path, cc):
    command = f"{cc} -Ofast -c sum.c -o k.o && objdump -d k.o"
    wrapped = Wrapped(tmp_path / "exact", {"sum.c": SUM})
    assert wrapped.run(command) == wrapped.ordinary(command)
    assert "ymm" not in wrapped.run(command.replace("-Ofast", "-Ofast -mtune=native"))
    assert "ymm" in Wrapped(tmp_path / "free", {"sum.c": SUM}, config="fp-contract = true").run(
        command
    )


def test_the_projects_own_fma_intrinsics_stay(tmp_path):
    source = """#include <immintrin.h>
    #ifdef __FMA__
    __m256d f(__m256d a) { return _mm256_fmaddsub_pd(a, a, a); }
    #endif"""
    assert "vfmaddsub" in Wrapped(tmp_path, {"k.c": source}).run(
        "cc -O3 -c k.c -o k.o; objdump -d k.o"
    )


def test_baseline_sources_are_compared_by_their_whole_path(tmp_path):
    sources = dict.fromkeys(["a.c", "kernels/a.c", "x/bind.c", "x/nanobind/src/n.c"], PLAIN)
    wrapped = Wrapped(tmp_path, sources, config='baseline-sources = ["./a.c", "b*.c"]')
    assert [n for n in sources if "vaddsd" in wrapped.run(f"cc -O2 -S {n} -o -")] == ["kernels/a.c"]


ALIGNED = "#ifdef __AVX__\n#define ALIGN 32\n#else\n#define ALIGN 16\n#endif\n"
BLOCK = '#include "align.h"\nstruct block { int n; _Alignas(ALIGN) int v[8]; };\n'
LAYOUTS = {
    "align.h": ALIGNED,
    "block.h": BLOCK + "int first(struct block *);",
    "plain.h": "int second(int);",
    "first.c": '#include "block.h"\nint first(struct block *b) { return b->v[0]; }',
    "fused.c": f'#include "block.h"\n{TARGETED}int first(struct block *b) {{ return b->v[0]; }}',
    "elsewhere.c": "int first(void *p) { return !p; }",
    "second.c": "int second(int n) { return n; }",
    "calls_first.c": '#include "block.h"\nstruct block b; int f(void) { return first(&b); }',
    "calls_second.c": '#include <stdlib.h>\n#include "block.h"\n#include "plain.h"\n'
    "struct block b; int f(void) { return second(rand()); }",
}
LINK = "cc -O2 -fPIC -shared -o m.so"


@pytest.mark.parametrize(
    ("command", "config", "conflict"),
    [
        (f"{LINK} calls_first.c -L. -lprebuilt", "", "block.h declares first"),
        (
            f"cc -fPIC -c calls_first.c -o c.o; {LINK} c.o libprebuilt.a",
            "",
            "block.h declares first",
        ),
        (f"{LINK} calls_first.c -L. -lprebuilt", 'same-layout = ["block.h"]', None),
        (f"{LINK} calls_second.c -L. -lprebuilt", "", None),
        (f"{LINK} calls_first.c first.c", "", None),
        (f"cc -fPIC -c elsewhere.c -o e.o; {LINK} calls_first.c e.o", "", None),
        (f"{LINK} -mavx512f elsewhere.c -o earlier.so; {LINK} calls_first.c", "", None),
        (f"{LINK} calls_first.c; cc -fPIC -shared first.c -o later.so", "", None),
        (
            f"cc -O2 -c fused.c -o f.o; {LINK} calls_first.c f.o",
            "",
            "FMA code of its own. It shares",
        ),
        (f"cc -O2 -c fused.c -o f.o; {LINK} second.c f.o", "", None),
        (
            f"cc -c first.c -o f.o; {LINK} calls_first.c f.o",
            'baseline-sources = ["first.c"]',
            "`baseline-sources`. It shares block.h",
        ),
    ],
)
def test_code_of_two_levels_never_shares_a_layout(tmp_path, command, config, conflict):
    wrapped = Wrapped(tmp_path, LAYOUTS, config=config)
    wrapped.ordinary("cc -fPIC -c first.c second.c && ar rcs libprebuilt.a first.o second.o")
    wrapped.run(command)
    found = list(wrapped.notes.layout_conflicts())
    assert [conflict in each for each in found] == ([True] if conflict else [])


@pytest.mark.skipif(not all(map(shutil.which, ["clang", "llvm-nm"])), reason="needs clang")
def test_a_shared_layout_is_found_in_mach_o_objects_too(tmp_path):
    """Apple's nm is LLVM's."""
    wrapped = Wrapped(tmp_path, LAYOUTS | {"calls.cpp": LAYOUTS["calls_first.c"]})
    compile_for_macos = "clang++ -target x86_64-apple-macos14 -c calls.cpp"
    wrapped.run(f"ln -s {shutil.which('llvm-nm')} nm; {compile_for_macos}")
    wrapped.run("COMPILER_PATH=$PWD clang -shared -fPIC second.c -o m.so")
    (conflict,) = wrapped.notes.layout_conflicts()
    assert "block.h declares first(block*)" in conflict


def test_each_features_flag_turns_on_no_more_than_the_catalogue_says():
    known = catalogue.builtin()
    names = {f"__{re.sub('[.-]', '_', n).upper()}__": n for n in known.features["x86_64"]}
    for name in known.features["x86_64"]:
        level = f"x86-64+{name}"
        promised = known.with_levels([level]).level_features(level)
        for cc in filter(shutil.which, ("gcc", "clang")):
            defined = run(
                cc, "-march=x86-64", f"-m{name}", "-dM", "-E", "-xc", "/dev/null", code=None
            )
            assert {names[w] for w in defined.stdout.split() if w in names} <= {*promised}


RUST = {
    "homes": (),
    "arch": "x86_64",
    "rust_flags": ["-Ctarget-cpu=x86-64-v2"],
    "overrides": ["-C target-feature=+avx2"],
    "overrides_native": True,
}
TARGET = "--target x86_64-unknown-linux-gnu"


def test_rustc_gets_the_level_and_keeps_the_projects_flags(tmp_path):
    (tmp_path / "args").write_text("-C\ntarget-cpu=native\n")
    own = f"{TARGET} @{tmp_path}/args -Ctarget-feature=+avx2,+aes --cfg a -C lto"
    args, notes = rustc.arguments(RUST, own.split(), {})
    assert " ".join(args) == f"-Ctarget-cpu=x86-64-v2 {TARGET} -Ctarget-feature=+aes --cfg a -C lto"
    assert notes["overridden"] == ["-C target-cpu=native", "-C target-feature=+avx2"]
    assert notes["kept"] == ["-C target-feature=+aes"]


@pytest.mark.parametrize(
    ("given", "environment"),
    [
        ("--crate-name build_script_build --crate-type bin -C opt-level=3", {}),
        ("--crate-name derive --crate-type proc-macro -C opt-level=3", {}),
        ("--crate-name syn --crate-type lib", {}),
        ("--crate-name syn --crate-type lib -C opt-level=3", {"CARGO_BUILD_TARGET": "x86_64"}),
        ("--crate-name web --target wasm32-unknown-unknown -C opt-level=3", {}),
        ("-vV", {}),
    ],
)
def test_rust_that_does_not_ship_is_left_alone(given, environment):
    assert rustc.arguments(RUST, given.split(), environment) == (given.split(), {})


def test_no_shell_stands_between_the_projects_repair_command_and_delocate(tmp_path, monkeypatch):
    """On macOS, a shell would lose the variable."""
    real, wrappers = tmp_path / "it's" / "delocate-wheel", tmp_path / "bin"
    for directory in (real.parent, wrappers):
        directory.mkdir()
    prepare.script(real, 'echo "$DYLD_LIBRARY_PATH" "$@"')
    monkeypatch.setenv("PATH", str(real.parent))
    container.wrap_repair(wrappers)
    request = json.dumps({"excluded": [], "compilers": {"directory": str(tmp_path)}})
    env = {container.REQUEST: request, "DYLD_LIBRARY_PATH": "/libraries"}
    assert run(wrappers / real.name, "-v", env=env).stdout.startswith("/libraries -v")
    assert (wrappers / real.name).read_text().startswith(f"#!{sys.executable} ")
