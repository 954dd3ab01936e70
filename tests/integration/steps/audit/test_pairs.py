"""A test of one feature guards code that uses another. QEMU shows which of these crash."""

import os
import random
import subprocess

import pytest

from support.binaries import X86, compile_for, require, wheel_of
from support.user import needs_qemu, needs_x86, run
from wheelset.planning import catalogue
from wheelset.steps.audit import standalone

pytestmark = [pytest.mark.compiler, needs_x86, needs_qemu]

# For each feature: an instruction in Intel's syntax, and QEMU's name if it has the feature.
FEATURES = {
    "sse3": ("haddps xmm1, xmm1", "pni"),
    "ssse3": ("pshufb xmm1, xmm1", "ssse3"),
    "sse4.1": ("pmulld xmm1, xmm1", "sse4.1"),
    "sse4.2": ("pcmpgtq xmm1, xmm1", "sse4.2"),
    "popcnt": ("popcnt eax, eax", "popcnt"),
    "aes": ("aesenc xmm1, xmm1", "aes"),
    "pclmul": ("pclmulqdq xmm1, xmm1, 1", "pclmulqdq"),
    "avx": ("vaddps ymm1, ymm1, ymm1", "avx"),
    "avx2": ("vpaddd ymm1, ymm1, ymm1", "avx2"),
    "fma": ("vfmadd213ps xmm1, xmm1, xmm1", "fma"),
    "bmi": ("andn eax, eax, eax", "bmi1"),
    "bmi2": ("pdep eax, eax, eax", "bmi2"),
    "avx512f": ("vpaddd zmm1, zmm1, zmm1", None),
    "avx512bw": ("vpaddb zmm1, zmm1, zmm1", None),
    "avx512dq": ("vandps zmm1, zmm1, zmm1", None),
}
KNOWN = catalogue.builtin().features["x86_64"]

C = r"""
#include <cpuid.h>
static volatile int sink;
__attribute__((noinline)) static int fast(void) {
    __asm__ volatile(".intel_syntax noprefix\n INSTRUCTION \n.att_syntax" ::: "rax", "xmm1");
    return sink + 1;
}
__attribute__((noinline)) static int slow(void) { return sink; }
static inline int has(unsigned leaf, int word, int bit, unsigned state) {
    unsigned r[4], low, high;
    if (!__get_cpuid(1, r, r + 1, r + 2, r + 3)) return 0;
    if (state) {
        if (!(r[2] & bit_OSXSAVE)) return 0;
        __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
        if ((low & state) != state) return 0;
    }
    return __get_cpuid_count(leaf, 0, r, r + 1, r + 2, r + 3) && r[word] >> bit & 1;
}
"""
C_FORMS = [
    "int run(void) { return TEST ? fast() : slow(); }",
    """static int known; __attribute__((constructor)) static void ask(void) { known = !!TEST; }
    int run(void) { return known ? fast() : slow(); }""",
    """static int (*volatile chosen)(void) = slow;
    int run(void) { if (TEST) chosen = fast; return chosen(); }""",
]
RUST = """
#[inline(never)]
fn fast() -> i32 { unsafe { std::arch::asm!("INSTRUCTION", out("rax") _, out("xmm1") _) }; 1 }
#[no_mangle]
pub extern "C" fn run() -> i32 { if is_x86_feature_detected!("NAME") { fast() } else { 0 } }
"""
CALLER = """#include <dlfcn.h>
int main(int c, char **v) { ((int (*)(void))dlsym(dlopen(v[1], RTLD_NOW), "run"))(); }"""


def implied(feature):
    return {feature}.union(*map(implied, KNOWN[feature].enables))


def build(directory, compiler, tested, used, chance):
    instruction, stripped = FEATURES[used][0], chance.random() < 0.5
    if compiler == "rustc":
        source = RUST.replace("INSTRUCTION", instruction)
        (directory / "m.rs").write_text(source.replace("NAME", KNOWN[tested].rust or tested))
        flags = ["--crate-type=cdylib", "--edition=2021", "-O", *["-Cstrip=symbols"] * stripped]
        run(*require(["rustc"]), *flags, "m.rs", "-o", "m.so", cwd=directory)
        return directory / "m.so"
    leaf, _, register, bit = KNOWN[tested].cpuid
    by_hand = f"has({leaf}, {'abcd'.index(register[1])}, {bit}, {KNOWN[tested].state})"
    builtin = f'(__builtin_cpu_init(), __builtin_cpu_supports("{tested}"))'
    form = chance.choice(C_FORMS).replace("TEST", chance.choice([by_hand, builtin]))
    source = C.replace("INSTRUCTION", instruction) + form
    flags = [chance.choice(["-O1", "-O2", "-O3"]), *["-s"] * stripped]
    return compile_for(X86, directory, source, *flags, compiler=[compiler])


@pytest.fixture(scope="module")
def dies_without(tmp_path_factory):
    directory = tmp_path_factory.mktemp("caller")
    (directory / "caller.c").write_text(CALLER)
    run("cc", "caller.c", "-o", "caller", "-ldl", cwd=directory)

    def dies(feature, library):
        # The C library takes some features for granted once it sees a later one.
        hidden = "glibc.cpu.hwcaps=-AVX2,-AVX,-FMA,-SSE4_2,-SSE4_1,-SSSE3,-BMI2,-BMI1"
        model = f"max,-{FEATURES[feature][1]}"
        command = ["qemu-x86_64", "-cpu", model, directory / "caller", library]
        done = subprocess.run(
            command, capture_output=True, env=os.environ | {"GLIBC_TUNABLES": hidden}
        )
        return done.returncode == -4

    return dies


@pytest.mark.parametrize("compiler", ["gcc", "clang", "rustc"])
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in range(1, 16))]
)
def test_only_a_test_that_implies_the_feature_passes(tmp_path, dies_without, compiler, seed):
    chance = random.Random(f"{compiler}{seed}")
    tested = chance.choice(list(FEATURES))
    others = sorted(FEATURES.keys() - implied(tested))
    rightly = chance.choice(sorted(implied(tested) & FEATURES.keys()))
    for used in (rightly, *chance.sample(others, 2)):
        library = build(tmp_path, compiler, tested, used, chance)
        audit = standalone.audit(wheel_of(X86, library))
        expected = {"pass"} if used == rightly else {"fail", "undecided"}
        # Clang may compare the highest leaf twice, and the audit does not relate two branches.
        if compiler == "clang" and "has(7" in (tmp_path / "source.c").read_text():
            expected.add("undecided")
        assert audit.verdict in expected, (tested, used, audit.failures)
        can_run = FEATURES[tested][1] and FEATURES[used][1]
        if used != rightly and can_run:
            assert dies_without(used, library), (tested, used)
        if FEATURES[tested][1] and used == tested:
            assert not dies_without(used, library)
