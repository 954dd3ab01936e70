"""`wheelset audit` on wheels of real binaries, from real compilers."""

import random
import re
import shutil
import subprocess
import zipfile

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
    wheel_of,
)
from support.user import run, wheelset
from wheelset.formats import binaries
from wheelset.formats.decoders import aarch64, explain
from wheelset.formats.results.audit import WheelAudit
from wheelset.planning import catalogue
from wheelset.steps.audit import standalone
from wheelset.system.errors import BadWheelError

pytestmark = pytest.mark.compiler

SCALE = "void scale(float *x, float a) { *x = *x * a + 1; }\nvoid PyInit_n(void) {}\n"
SMMLA = 'void scale(void) { __asm__(".inst 0x4e82a420"); }\nvoid PyInit_n(void) {}\n'
RUNTIME = """
#include <atomic>
#include <random>
#include <stdexcept>
std::atomic<long> counter;
int draw(int n) {
    if (n < 0) throw std::runtime_error("negative");
#ifdef __x86_64__
    counter += __builtin_cpu_supports("avx2") + __builtin_ctz(n);
#endif
    return counter++ + std::random_device()();
}
"""


@pytest.mark.parametrize(
    ("platform", "source", "flags", "instruction", "feature", "level"),
    [
        (X86, SCALE, ["-mfma"], "vfmadd", "fma", "x86-64-v3"),
        (WINDOWS, SCALE, ["-mfma"], "vfmadd", "fma", "x86-64-v3"),
        (MAC_X86, SCALE, ["-mfma"], "vfmadd", "fma", "x86-64-v3"),
        (ARM, SMMLA, [], "smmla", "i8mm", "armv8.6-i8mm"),
        (MAC_ARM, SMMLA, [], "smmla", "i8mm", "armv8.6-i8mm"),
    ],
    ids=lambda value: value if value in list(COMPILERS) else "",
)
def test_each_format_names_file_symbol_instruction_and_feature(
    tmp_path, platform, source, flags, instruction, feature, level
):
    library = compile_for(platform, tmp_path, source, *flags)
    assert binaries.read(library).module_inits == ("n",)
    wheel = wheel_of(platform, library)
    audit = standalone.audit(wheel)
    (finding,) = (finding for finding in audit.findings if finding.feature == feature)
    assert (finding.file, finding.symbol) == ("p/m.so", "scale")
    assert finding.instruction.startswith(instruction)
    assert list(audit.needs.values()) == [level]
    assert not failing(wheel, level)


@pytest.mark.parametrize(
    ("macos", "lacking"),
    [
        ("10_13", {"sse4.2", "popcnt", "aes", "pclmul", "avx"}),
        ("10_14", {"aes", "pclmul", "avx"}),
        ("12_0", {"aes", "pclmul", "avx"}),
        ("13_0", {"avx"}),
    ],
)
def test_a_later_macos_admits_no_older_cpu(tmp_path, macos, lacking):
    source = """void PyInit_n(void) { __asm__("pcmpgtq %xmm0, %xmm1; popcnt %eax, %eax;"
        "aesenc %xmm0, %xmm1; pclmulqdq $0, %xmm0, %xmm1; vzeroupper"); }"""
    wheel = wheel_of(f"macosx_{macos}_x86_64", compile_for(MAC_X86, tmp_path, source))
    assert {finding.feature for finding in failing(wheel) if finding.feature} == lacking


@pytest.mark.parametrize("platform", [X86, ARM, WINDOWS])
def test_the_compilers_runtime_passes_linked_in_and_stripped(tmp_path, platform):
    static = [
        "-static-libstdc++",
        "-static-libgcc",
        "-static" if platform == WINDOWS else "-Wl,--exclude-libs,ALL",
    ]
    library = compile_for(platform, tmp_path, RUNTIME, "-s", *static, language="cpp")
    assert not failing(wheel_of(platform, library))


@pytest.mark.parametrize("platform", [X86, ARM])
def test_vendored_runtime_libraries_pass(tmp_path, platform):
    library = compile_for(platform, tmp_path, SCALE)
    names = ["libgomp.so.1", "libstdc++.so.6", "libgcc_s.so.1", "libatomic.so.1"]
    for name in names:
        found = run(*COMPILERS[platform], f"-print-file-name={name}").stdout.strip()
        shutil.copy(found, tmp_path / name)
    audit = standalone.audit(wheel_of(platform, library, *(tmp_path / name for name in names)))
    assert audit.binaries == 5
    # Some releases of libatomic test the CPU for AVX, and not the operating system.
    found = {(f.file, f.feature, f.undecided) for f in audit.findings if not f.exempt}
    assert found <= {("p/libatomic.so.1", "avx", True)}


@pytest.mark.parametrize("flags", [[], ["-s"], ["-s", "-fno-asynchronous-unwind-tables"]])
@pytest.mark.parametrize(
    ("platform", "constants", "instruction", "feature"),
    [
        (X86, ".long 0xc058fcc5", "lzcnt %eax, %eax", "lzcnt"),
        (ARM, ".word 0x4e829420", ".inst 0xb8e00020", "lse"),
    ],
)
def test_a_hidden_function_is_caught_and_constants_beside_it_are_not(
    tmp_path, flags, platform, constants, instruction, feature
):
    source = f"""
        __asm__(".text; .balign 16; table: .rept 64; {constants}; .endr");
        __attribute__((constructor)) static void first(void) {{ __asm__("nop"); }}
        int api(int x) {{ return x + 1; }}
    """
    assert not failing(wheel_of(platform, compile_for(platform, tmp_path, source, *flags)))
    source = f"""
        __attribute__((constructor)) static void first(void) {{ __asm__("{instruction}"); }}
    """
    found = failing(wheel_of(platform, compile_for(platform, tmp_path, source, *flags)))
    assert [finding.feature for finding in found] == [feature]


def test_each_slice_of_a_fat_file_is_audited(tmp_path):
    slices = [
        (0x01000007, 3, compile_for(MAC_X86, tmp_path, SCALE, "-mavx", name="x").read_bytes()),
        (0x0100000C, 0, compile_for(MAC_ARM, tmp_path, SMMLA, name="a").read_bytes()),
    ]
    header, body = [0xCAFEBABE, 2], b""
    for cpu, subtype, content in slices:
        header += [cpu, subtype, (1 << 14) + len(body), len(content), 14]
        body += content + bytes(-len(content) % (1 << 14))
    fat = tmp_path / "m.so"
    fat.write_bytes(b"".join(n.to_bytes(4) for n in header).ljust(1 << 14, b"\0") + body)
    audit = standalone.audit(wheel_of("macosx_13_0_universal2", fat))
    assert audit.needs == {"x86_64": "x86-64-v2-avx", "aarch64": "armv8.6-i8mm"}


def test_a_missing_library_a_build_path_and_a_wrong_tag_fail(tmp_path):
    compile_for(X86, tmp_path, SCALE, name="libgone.so")
    link = ["-L.", "-Wl,--no-as-needed", "-lgone", f"-Wl,-rpath,{tmp_path}"]
    library = compile_for(X86, tmp_path, SCALE, *link)
    found = {(finding.kind, finding.symbol) for finding in failing(wheel_of(X86, library))}
    assert found == {("library", "libgone.so"), ("search-path", str(tmp_path))}
    assert [finding.kind for finding in failing(wheel_of(ARM, library))] == ["architecture"]
    assert [f.kind for f in failing(wheel_of("linux_ppc64le", library))] == ["architecture"]


def test_the_command(tmp_path):
    wheel = wheel_of(X86, compile_for(X86, tmp_path, SCALE, "-mavx"))
    assert "in scale needs avx, which x86-64 lacks" in wheelset("audit", wheel, code=1).stdout
    printed = wheelset("audit", wheel, "--cpu", "avx", "--json").stdout
    assert msgspec.json.decode(printed, type=WheelAudit).needs == {"x86_64": "x86-64-v2-avx"}
    assert "exempt: --exempt m.*:sca*" in wheelset("audit", wheel, "--exempt", "m.*:sca*").stdout
    assert "Did you mean 'x86-64-v3'" in wheelset("audit", wheel, "--cpu=x86-v3", code=2).stderr
    assert "level of aarch64" in wheelset("audit", wheel, "--cpu=armv8", code=2).stderr


def test_a_crash_address_is_explained(tmp_path):
    library = compile_for(X86, tmp_path, 'void f(void) { __asm__("shlx %eax, %ebx, %ecx"); }')
    found = explain.instruction_at(library, library.read_bytes().index(b"\xc4\xe2\x79\xf7"))
    assert (found.symbol, found.text, found.features) == ("f", "shlx ecx, ebx, eax", ("bmi2",))
    assert explain.instruction_at(library, 0) is None


def test_bad_wheels_get_a_clear_error(tmp_path):
    wheel = wheel_of(X86, compile_for(X86, tmp_path, SCALE))
    whole = wheel.read_bytes()
    for content in (whole[: len(whole) // 2], b"text", whole[:200] + bytes(64) + whole[264:]):
        wheel.write_bytes(content)
        with pytest.raises(BadWheelError, match="truncated, damaged or not a wheel"):
            standalone.audit(wheel)
    wheel.write_bytes(whole)
    with zipfile.ZipFile(wheel, "a") as archive:
        archive.writestr("../outside.so", b"")
    assert "leaves the archive" in wheelset("audit", wheel, code=2).stderr


@pytest.mark.parametrize("platform", [X86, ARM, WINDOWS, MAC_ARM])
def test_a_corrupt_binary_is_refused_by_name_and_never_crashes_the_audit(tmp_path, platform):
    library = compile_for(platform, tmp_path, SCALE, "-s")
    whole, chance = library.read_bytes(), random.Random(0)
    for length in (200, 2000):
        library.write_bytes(whole[:length])
        with pytest.raises(BadWheelError, match=r"\.whl: p/m\.so is a corrupt"):
            standalone.audit(wheel_of(platform, library))
    refused = 0
    for _ in range(60):
        damaged = bytearray(whole)
        for _ in range(12):
            damaged[chance.choice([1, -1]) * chance.randrange(4, 1024)] = chance.choice(
                [0, 64, 255]
            )
        library.write_bytes(damaged)
        try:
            standalone.audit(wheel_of(platform, library))
        except BadWheelError:
            refused += 1
    assert refused


@pytest.mark.skipif(not shutil.which("llvm-mc"), reason="needs llvm-mc")
@pytest.mark.parametrize(
    ("level", "attributes"),
    [
        ("armv8", "+neon"),
        ("armv8.2-dotprod", "+crc,+lse,+rdm,+fullfp16,+dotprod"),
        ("armv8.2-sve", "+crc,+lse,+rdm,+fullfp16,+sve"),
        ("armv9-sve2", "+crc,+lse,+rdm,+fullfp16,+dotprod,+i8mm,+sve2"),
    ],
)
def test_arm_patterns_agree_with_llvm(level, attributes):
    chance = random.Random(0)
    words = {chance.getrandbits(32) for _ in range(20_000)}
    source = "\n".join(" ".join(map(hex, word.to_bytes(4, "little"))) for word in words)

    def decoded(given):
        command = [
            "llvm-mc",
            "--disassemble",
            "-triple=aarch64",
            "-show-encoding",
            f"-mattr={given}",
        ]
        text = subprocess.run(command, input=source, capture_output=True, text=True).stdout
        found = re.findall(r"encoding: \[(.*)\]", text)
        encodings = (bytes.fromhex(each.replace("0x", "").replace(",", "")) for each in found)
        # System instructions are no compiler's choice.
        return {int.from_bytes(e, "little") for e in encodings if e[3] not in (0xD4, 0xD5)} & words

    entries = catalogue.builtin()
    features = entries.features["aarch64"]
    allowed = {name for each in entries.level_features(level) for name in features[each].decoder}
    everything = decoded("+v8.6a,+fullfp16,+fp16fml,+sve2,+sha3,+sm4,+aes,+mte")
    ours = {word for word in everything if allowed.issuperset(aarch64.sets_of(word))}
    assert len(everything) > 5000
    assert {hex(word) for word in ours ^ (decoded(attributes) & everything)} == set()
