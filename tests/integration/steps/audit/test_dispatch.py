"""Telling dispatch from leaks, in what GCC, Clang and rustc make. QEMU confirms each sample."""

import random
import re
import shutil
import subprocess
import sys
import tomllib
from contextlib import suppress

import msgspec
import pytest

from support.binaries import (
    ARM,
    COMPILERS,
    MAC_ARM,
    MAC_X86,
    WINDOWS,
    X86,
    compile_for,
    failing,
    require,
    wheel_of,
)
from support.user import REPOSITORY, needs_qemu, needs_x86, run, wheelset
from wheelset.formats import wheels
from wheelset.planning.config import Exemption
from wheelset.steps.audit import instructions, standalone
from wheelset.system.errors import BadWheelError

pytestmark = pytest.mark.compiler

SAMPLES = REPOSITORY / "tests" / "support" / "dispatch"
SOURCE = (SAMPLES / "sample.c").read_text()
PORTABLE = [
    "branch",
    "inline",
    "cached",
    "flags",
    "pointer",
    "lazy",
    "table",
    "methods",
    "context",
    "output",
    "override",
]
LEAKS = [
    "fallback",
    "initialiser",
    "finaliser",
    "call",
    "condition",
    "before",
    "after",
    "ignored",
    "inverted",
    "weaker",
    "either",
    "loop",
    "environment",
    "table",
    "pointer",
    "callback",
    "status",
    "argument",
    "detection",
    "switch",
]
PLANTED = ("vpsubd", "udot", "ummla")

CLANG_ARM = ["clang", "--target=aarch64-linux-gnu"]
TOOLCHAINS = {
    "gcc": (X86, None, ["-DBUILTIN"]),
    "gcc-cpuid": (X86, None, []),
    "clang": (X86, ["clang"], ["-DBUILTIN"]),
    "clang-cpuid": (X86, ["clang"], []),
    "gcc-arm": (ARM, None, []),
    "clang-arm": (ARM, CLANG_ARM, []),
    "mingw": (WINDOWS, None, ["-DBUILTIN"]),
    "macos": (MAC_X86, None, ["-Wl,-undefined,dynamic_lookup"]),
    "macos-arm": (MAC_ARM, None, ["-Wl,-undefined,dynamic_lookup"]),
}
OPTIONS = ["-O2 -s", "-O2", "-O0 -s", "-O3 -s -fno-asynchronous-unwind-tables -fno-unwind-tables"]
QUICK = [("gcc", "-O2 -s"), ("clang-cpuid", "-O2"), ("gcc-arm", "-O2 -s")]
BUILDS = [
    pytest.param(name, options, marks=[] if (name, options) in QUICK else [pytest.mark.slow])
    for name in TOOLCHAINS
    for options in (OPTIONS if TOOLCHAINS[name][0] in (X86, ARM) else OPTIONS[:1])
]


def build(directory, toolchain, options, form, leak="none"):
    platform, compiler, flags = TOOLCHAINS[toolchain]
    flags = [*flags, *options.split(), f"-DFORM_{form}", f"-DLEAK_{leak}", "-w"]
    if form == "clones":
        flags.append("-O3")
    return wheel_of(platform, compile_for(platform, directory, SOURCE, *flags, compiler=compiler))


def forms(toolchain):
    return PORTABLE + {X86: ["ifunc", "clones"], ARM: ["ifunc"]}.get(TOOLCHAINS[toolchain][0], [])


def is_beyond_the_audit(toolchain, options, form):
    """On Arm with no unwind tables, a function after `br` looks like a case of a switch."""
    if "-fno-unwind-tables" in options:
        return (toolchain, form) == ("clang-arm", "lazy")
    return options.startswith("-O0") and form == "table"


def is_planted(finding):
    """Where both sides of a guard fail alike, the audit names the kernel too."""
    return finding.route and (finding.instruction.startswith(PLANTED) or finding.symbols[1:])


@pytest.mark.parametrize(("toolchain", "options"), BUILDS)
def test_each_form_of_dispatch_passes_and_a_leak_in_its_fallback_fails(
    tmp_path, toolchain, options
):
    wrong = {}
    for form in forms(toolchain):
        audit = standalone.audit(build(tmp_path, toolchain, options, form))
        if is_beyond_the_audit(toolchain, options, form) and audit.verdict == "undecided":
            continue
        if audit.failures or instructions.GUARDED not in {f.exempt for f in audit.findings}:
            wrong[form] = audit.failures
        found = failing(build(tmp_path, toolchain, options, form, "fallback"))
        if not any(finding.route for finding in found):
            wrong[f"{form} with a leak"] = found
    assert not wrong


@pytest.mark.parametrize(("toolchain", "options"), BUILDS)
def test_no_leak_beside_dispatch_is_missed(tmp_path, toolchain, options):
    # `sysctlbyname` is not followed bit by bit, so which feature it tests is not known.
    unknown = ("inverted", "weaker") if toolchain == "macos-arm" else ()
    found = {
        leak: failing(build(tmp_path, toolchain, options, "cached", leak))
        for leak in LEAKS
        if leak not in unknown
    }
    assert not {leak: each for leak, each in found.items() if not any(map(is_planted, each))}


def dies_on(model, library):
    script = "import ctypes, sys; ctypes.CDLL(sys.argv[1]).run()"
    command = ["qemu-x86_64", "-cpu", model, sys.executable, "-S", "-c", script, library]
    code = subprocess.run(command, capture_output=True).returncode
    assert code in (0, -4)
    return bool(code)


@pytest.mark.slow
@needs_qemu
@needs_x86
def test_the_samples_do_on_weaker_cpus_what_is_said_of_them(tmp_path):
    for form in forms("gcc"):
        build(tmp_path, "gcc", "-O2", form)
        assert not dies_on("Nehalem", tmp_path / "m.so"), form
    for leak in LEAKS:
        build(tmp_path, "gcc", "-O2", "cached", leak)
        assert dies_on("SandyBridge" if leak == "weaker" else "Nehalem", tmp_path / "m.so"), leak


@needs_x86
@pytest.mark.parametrize(
    "options",
    [
        "-O -Cstrip=symbols",
        pytest.param("-O -Clto", marks=pytest.mark.slow),
        pytest.param("-Copt-level=0", marks=pytest.mark.slow),
    ],
)
def test_rust(tmp_path, options):
    def built(leak):
        flags = ["--crate-type=cdylib", "--edition=2021", f'--cfg=leak="{leak}"', *options.split()]
        run(*require(["rustc"]), *flags, SAMPLES / "sample.rs", "-o", tmp_path / "m.so")
        return wheel_of(X86, tmp_path / "m.so")

    audit = standalone.audit(built("none"))
    if "opt-level=0" in options:  # the cached answer is read through calls that take its address
        assert audit.verdict == "undecided"
    else:
        assert audit.failures == []
        assert "avx2" in {f.feature for f in audit.findings if f.exempt == instructions.GUARDED}
    for leak in ("fallback", "initialiser", "object", "after"):
        assert any(map(is_planted, failing(built(leak)))), leak


SHARED = """
__attribute__((noinline)) inline float scale(float x) { return x * 3 + 1; }
"""
FAST = SHARED + '[[gnu::visibility("hidden")]] float fast(float x) { return scale(x) * x; }'
MAIN = """
float fast(float);
static float slow(float x) { return scale(x); }
extern "C" float compute(float x) { return __builtin_cpu_supports("avx2") ? fast(x) : slow(x); }
"""


@pytest.mark.parametrize("strip", [[], ["-s", "-fvisibility-inlines-hidden"]])
@pytest.mark.parametrize("compiler", [COMPILERS[X86], ["clang"]], ids=["gcc", "clang"])
def test_the_linkers_choice_of_an_inline_function_decides(tmp_path, compiler, strip):
    def linked(*order):
        run(*compiler, "-shared", *order, *strip, "-o", "m.so", cwd=tmp_path)
        return failing(wheel_of(X86, tmp_path / "m.so"))

    for name, source, flags in (("fast", FAST, ["-mavx2"]), ("main", SHARED + MAIN, [])):
        (tmp_path / f"{name}.cpp").write_text(source)
        run(
            *require(compiler),
            "-O2",
            "-fPIC",
            "-c",
            f"{name}.cpp",
            *flags,
            *strip[1:],
            cwd=tmp_path,
        )
    assert not linked("main.o", "fast.o")
    (finding,) = linked("fast.o", "main.o")
    assert finding.route[0] in ("export compute", "export _Z5scalef")
    assert not finding.undecided
    assert strip or finding.symbols == ["_Z5scalef"]


def test_a_leak_is_shown_with_its_route_and_the_kernel_apart(tmp_path):
    printed = wheelset("audit", build(tmp_path, "gcc", "-O2", "branch", "fallback"), code=1).stdout
    passed, _, failed = printed.partition("failed:")
    assert "runs only after a CPU test" in passed
    assert "in fast needs avx2" in passed
    assert "reached with no CPU test from export run > compute > slow > planted" in failed
    printed = wheelset("audit", build(tmp_path, "gcc", "-O2", "branch", "weaker"), code=1).stdout
    assert "avx but not avx2, from export run > other > planted" in printed


HEAP = """
struct context { long size; int has; };
API void prepare(struct context *c) { c->has = HAS() != 0; }
API int apply(struct context *c, int n) { return c->has ? fast(n) : slow(n); }
"""


@pytest.mark.parametrize("strip", [[], ["-s"]])
def test_what_cannot_be_decided_says_so_with_an_exemption_that_works(tmp_path, strip):
    flags = ["-DFORM_branch", "-DLEAK_none", *strip]
    wheel = wheel_of(X86, compile_for(X86, tmp_path, SOURCE + HEAP, *flags))
    printed = wheelset("audit", wheel, code=1).stdout
    assert "undecided: cannot tell whether a CPU test comes first, from export apply" in printed
    assert standalone.audit(wheel).verdict == "undecided"
    table = tomllib.loads(printed[printed.index("[[tool") :])["tool"]["wheelset"]["exempt"]
    (exemption,) = msgspec.convert(table, list[Exemption])
    assert exemption.symbols == (() if strip else ("fast",))
    assert standalone.audit(wheel, None, [exemption]).verdict == "pass"


def test_copies_of_a_library_share_one_line_and_one_exemption(tmp_path):
    built = compile_for(X86, tmp_path, SOURCE + HEAP, "-DFORM_branch", "-DLEAK_none")
    copies = [shutil.copy(built, tmp_path / f"libm2.so{end}") for end in ("", ".1", ".1.2")]
    wheel = wheel_of(X86, *copies)
    printed = wheelset("audit", wheel, code=1).stdout
    assert printed.count("cannot tell") == printed.count("[[tool.wheelset.exempt]]") == 1
    assert "likewise p/libm2.so.1 and 1 more" in printed
    table = tomllib.loads(printed[printed.index("[[tool") :])["tool"]["wheelset"]["exempt"]
    assert standalone.audit(wheel, None, msgspec.convert(table, list[Exemption])).verdict == "pass"


def test_a_test_that_reads_the_auxiliary_vector_from_proc_is_undecided(tmp_path):
    source = """int open(const char *, int); long read(int, void *, long);
    void compute(void) {
        unsigned long entry[2] = {0};
        for (int file = open("/proc/self/auxv", 0); entry[0] != 16 && read(file, entry, 16) > 0;);
        if (entry[1] & 1 << 20) __asm__ volatile(".inst 0x4e829420" ::: "v0");
    }"""
    assert (
        standalone.audit(wheel_of(ARM, compile_for(ARM, tmp_path, source))).verdict == "undecided"
    )


def test_a_call_through_the_plt_is_a_path(tmp_path):
    source = SOURCE.replace("APART static int planted", "APART int planted")
    source += (
        "int PyModule_Create2(void); int PyInit_m(void) { return run() + PyModule_Create2(); }"
    )
    module = compile_for(X86, tmp_path, source, "-DFORM_branch", "-DLEAK_call")
    (finding,) = failing(wheel_of(X86, module, python="cp311-cp311"))
    assert (finding.symbol, finding.undecided) == ("planted", False)


@pytest.mark.parametrize(("leak", "passes"), [("none", True), ("table", False)])
def test_a_static_program(tmp_path, leak, passes):
    (tmp_path / "m.c").write_text(SOURCE + "int main(void) { return run(); }")
    flags = ["-O2", "-static", "-fno-pie", "-w", "-DFORM_pointer", f"-DLEAK_{leak}"]
    run(*require(COMPILERS[X86]), *flags, "m.c", "-o", "m", cwd=tmp_path)
    found = failing(wheel_of(X86, tmp_path / "m"))
    assert [finding.symbols for finding in found] == ([] if passes else [["planted"]])


@pytest.mark.parametrize(
    ("compiler", "level"),
    [
        ("gcc", "-O2"),
        *(
            pytest.param(*each, marks=pytest.mark.slow)
            for each in (("gcc", "-O0"), ("clang", "-O2"))
        ),
    ],
)
@needs_x86
def test_no_way_out_of_a_function_with_a_cpu_test_is_missed(tmp_path, compiler, level):
    source = (SAMPLES / "escapes.cpp").read_text()
    flags = [level, "-std=c++17", "-fvisibility=hidden"]
    library = compile_for(X86, tmp_path, source, *flags, language="cpp", compiler=[compiler])
    (finding,) = failing(wheel_of(X86, library))
    planted = {f"leak_{name}" for name in re.findall(r"^LEAK\((\w+)\)", source, re.MULTILINE)}
    assert {symbol.partition(".")[0] for symbol in finding.symbols} >= planted
    assert not failing(
        wheel_of(X86, library), None, [Exemption(file="*", symbols=("leak_*",), reason="planted")]
    )


def test_a_kernel_is_an_entry_point_once_another_binary_imports_it(tmp_path):
    source = SOURCE.replace("APART static int fast", "APART int fast")
    library = compile_for(X86, tmp_path, source, "-DFORM_branch", name="libk.so")
    for called, leaks in (("compute", []), ("fast", [["export fast"]])):
        user = compile_for(
            X86, tmp_path, f"int {called}(int); int f(void) {{ return {called}(1); }}"
        )
        wheel = wheel_of(X86, user)
        wheels.pack(wheel, {"p-1.dist-info/WHEEL": b"", "p/m.so": user, "p.libs/libk.so": library})
        assert [finding.route for finding in failing(wheel)] == leaks


@pytest.mark.parametrize("toolchain", ["gcc-cpuid", "gcc-arm", "mingw", "macos"])
def test_a_damaged_file_never_crashes_the_analysis(tmp_path, toolchain):
    build(tmp_path, toolchain, "-O2 -s", "table", "switch")
    library, chance, judged = tmp_path / "m.so", random.Random(0), 0
    whole = library.read_bytes()
    filled = [at for at, byte in enumerate(whole) if byte]
    for _ in range(25):
        damaged = bytearray(whole)
        for at in chance.sample(filled, 20):
            damaged[at] = chance.randrange(256)
        library.write_bytes(damaged)
        with suppress(BadWheelError):
            judged += standalone.audit(wheel_of(TOOLCHAINS[toolchain][0], library)).binaries
    assert judged
