"""Telling instructions beyond the baseline from harmless ones and from data, on raw bytes."""

import random
import struct
from typing import get_args

import pytest

from wheelset.formats import binaries
from wheelset.formats.binaries import Code, Linkage
from wheelset.formats.binaries.model import Section, Symbol
from wheelset.formats.decoders import explain
from wheelset.planning import catalogue
from wheelset.planning.config import Exemption
from wheelset.steps.audit import instructions
from wheelset.steps.audit.policy import Policy
from wheelset.steps.audit.scan import Scanner
from wheelset.steps.audit.tags import Promise
from wheelset.system import resources
from wheelset.system.architectures import ARCHITECTURES, Arch

BASE = 0x1000
RET, AVX, SHLX = "c3", "c5fc58c0", "c4e271f7c0"
ARM_RET, SDOT = 0xD65F03C0, 0x4E829420


@pytest.fixture
def judge(tmp_path, monkeypatch):
    def run(content, entries=(0,), arch="x86_64", kind="elf", symbols=(), file="a.so", **policy):
        path = tmp_path / "code"
        path.write_bytes(content := bytes.fromhex(content) if isinstance(content, str) else content)
        code = Code(
            format=kind,
            arch=arch,
            sections=[Section(BASE, 0, len(content))],
            entries={BASE + entry for entry in entries},
            symbols=[Symbol(BASE + at, size, name) for at, size, name in symbols],
            data=[],
        )
        linkage = Linkage(segments=code.sections, end=1 << 24, exports={"f": BASE})
        linkage.writable = [range(0x9000, 0xB000)]
        linkage.exports |= {f"f{entry}": BASE + entry for entry in entries}
        monkeypatch.setattr(binaries, "linkage", lambda *_: linkage)
        with Scanner() as scanner:
            hits = scanner.start(path, code)()
        subject = instructions.File(path, file, code, hits, Policy(**policy), Promise(frozenset()))
        return subject.judge().findings

    return run


def failed(findings):
    return {finding.feature for finding in findings if not finding.exempt}


def words(*values):
    return struct.pack(f"<{len(values)}I", *values)


@pytest.mark.parametrize(
    ("code", "feature"),
    [
        (AVX, "avx"),
        (SHLX, "bmi2"),
        ("c4e271a9c2", "fma"),
        ("f30fbdc0", "lzcnt"),
        ("f30fb8c0", "popcnt"),
        ("0f38f000", "movbe"),
        ("480fc70f", "cx16"),
        ("9e", "sahf"),
        ("62f17c4858c0", "avx512f"),
        ("c4e3f16ac320", "fma4"),
    ],
)
def test_an_instruction_is_named_by_its_feature(judge, code, feature):
    assert failed(judge(code + RET)) == {feature}


def test_what_old_cpus_run_harmlessly_passes(judge):
    tzcnt, endbr64, xgetbv, rdssp, prefetchw = (
        "f30fbcc0",
        "f30f1efa",
        "0f01d0",
        "f3480f1ec8",
        "0f0d08",
    )
    assert not judge(endbr64 + tzcnt + xgetbv + rdssp + prefetchw + RET)
    bti, paciasp, autiasp, xpaclri = 0xD503245F, 0xD503233F, 0xD50323BF, 0xD50320FF
    assert not judge(words(bti, paciasp, xpaclri, autiasp, ARM_RET), arch="aarch64")


@pytest.mark.parametrize(
    "code",
    [
        pytest.param(RET + AVX * 8, id="after the return"),
        pytest.param("eb04" + AVX + RET, id="jumped over"),
        pytest.param("ffd0" + AVX * 2, id="after a call that never returns"),
        pytest.param("ffe0 6690" + "04100000" * 2 + "06" + AVX + RET, id="after a jump table"),
    ],
)
def test_data_that_looks_like_code_passes(judge, code):
    assert not judge(code)


@pytest.mark.parametrize(
    "code",
    [
        pytest.param("7401" + RET + AVX + RET, id="behind a branch"),
        pytest.param("7402 ffe0" + RET + AVX + "ebf9", id="a switch case"),
        pytest.param("7406 ffe0" + AVX + RET, id="a switch case that falls through"),
        pytest.param(RET + "90" * 15 + AVX + RET, id="a function in no table"),
    ],
)
def test_code_is_found_however_it_is_reached(judge, code):
    assert failed(judge(code)) == {"avx"}


@pytest.mark.parametrize(("arch", "start"), [("x86_64", b"\xc3"), ("aarch64", words(ARM_RET))])
def test_random_constants_pass(judge, arch, start):
    assert not judge(start + random.Random(0).randbytes(100_000), arch=arch)


def test_long_code_with_no_function_table_is_cut_between_instructions(judge):
    function = bytes.fromhex("48b8" + AVX * 2 + RET)  # the AVX bytes are a constant
    assert not judge(function * 60_000, entries=())
    (finding,) = judge(function * 60_000 + bytes.fromhex(SHLX + RET), entries=())
    assert finding.feature == "bmi2"


def test_outline_atomics_pass_and_inline_ones_do_not(judge):
    adrp, ldrb, cbz, ldadd = 0x90000010, 0x39400210, 0x34000070, 0xB8E00020
    assert not judge(words(adrp, ldrb, cbz, ldadd, ARM_RET, ARM_RET), arch="aarch64")
    assert failed(judge(words(ldadd, ARM_RET), arch="aarch64")) == {"lse"}


def test_a_table_that_the_function_before_points_at_passes(judge):
    rest = (ARM_RET, SDOT, 0xF9400400, ARM_RET)
    own = {"arch": "aarch64", "symbols": [(0, 8, "f")]}
    assert not judge(words(0x10000049, *rest), **own)  # adr x9, +8
    assert [f.feature for f in judge(words(0xD503201F, *rest), **own)] == ["dotprod"]


def test_every_mac_has_more_than_the_baseline(judge):
    assert not judge(words(SDOT, ARM_RET), arch="aarch64", kind="macho")
    assert failed(judge(words(0x4E82A420, ARM_RET), arch="aarch64", kind="macho")) == {"i8mm"}


def test_a_symbol_exemption_covers_that_function_alone(judge):
    exemptions = [Exemption(file="a.*", symbols=("*_avx",), reason="dispatch")]
    code = AVX + RET + "90" * 27 + SHLX + RET
    guarded, other = judge(code, (0, 32), symbols=[(0, 5, "sum_avx")], exemptions=exemptions)
    guarded, other = sorted((guarded, other), key=lambda finding: finding.feature)
    assert (guarded.symbol, guarded.exempt) == ("sum_avx", "dispatch")
    assert (other.feature, other.exempt) == ("bmi2", None)


def msvc_image(start_up_levels, second_caller):
    """Start-up code at 0, a function that tests its flag at 64, the AVX leaf at 96, more at 128."""
    flag = 0x9000

    def relative(opcode, at, target, rest=b""):
        end = at + len(opcode) // 2 + 4 + len(rest)
        return bytes.fromhex(opcode) + struct.pack("<i", target - end) + rest

    # Leaf 1; return unless ECX has AVX and XCR0 has its state.
    start_up = bytes.fromhex("b801000000 0fa2 0fbae11c 7201c3 0f01d0 a804 7501c3")
    for level in start_up_levels:
        start_up += relative("c705", len(start_up), flag, struct.pack("<I", level))
    tester = relative("833d", 64, flag, b"\3") + b"\x7c\x05" + relative("e8", 73, 96)
    other = relative("e8", 128, 96) if second_caller else b""
    parts = [(start_up, 64), (tester, 32), (bytes.fromhex(AVX), 32), (other, 32)]
    return b"".join((code + b"\xc3").ljust(size, b"\xcc") for code, size in parts)


@pytest.mark.parametrize(
    ("levels", "second_caller", "expected"),
    [((3,), False, set()), ((3,), True, {"avx"}), ((), False, {"avx"})],
    ids=[
        "behind the runtime's flag",
        "also called without it",
        "behind a flag that no CPU test sets",
    ],
)
def test_msvc_guards(judge, levels, second_caller, expected):
    findings = judge(msvc_image(levels, second_caller), entries=(0, 64, 128), kind="pe")
    assert findings
    assert failed(findings) == expected


@pytest.mark.parametrize(
    ("word", "feature"),
    [
        (0x19211040, "lse128"),  # ldclrp x0, x1, [x2]
        (0xD9411840, "lrcpc3"),  # ldiapp x0, x1, [x2]
        (0xF4010020, "cmpbr"),  # cbgt x0, x1, .+4
        (0x4EA2DC20, "faminmax"),  # famax v0.4s, v1.4s, v2.4s
        (0x4E821020, "lut"),  # luti2 v0.16b, {v1.16b}, v2[0]
        (0x4E02FC20, "fp8"),  # fdot v0.4s, v1.16b, v2.16b
        (0x64A2E420, "f32mm"),  # fmmla z0.s, z1.s, z2.s
        (0x64E2E420, "f64mm"),  # fmmla z0.d, z1.d, z2.d
        (0x4522E020, "sve_aes"),  # aese z0.b, z0.b, z1.b
        (0x4582B020, "sve_bitperm"),  # bext z0.s, z1.s, z2.s
        (0x4522F420, "sve_sha3"),  # rax1 z0.d, z1.d, z2.d
        (0x4523E020, "sve_sm4"),  # sm4e z0.s, z0.s, z1.s
        (0x4482C020, "sve2p1"),  # sclamp z0.s, z1.s, z2.s
    ],
)
def test_recent_arm_extensions_are_beyond_every_level(judge, word, feature):
    assert feature in failed(judge(words(word, ARM_RET, ARM_RET), arch="aarch64", cpu="armv9-sve2"))


def test_the_catalogue_names_only_sets_that_the_decoders_know():
    from wheelset.formats.decoders import aarch64, x86_64

    known = {
        "x86_64": {*x86_64._SET_NAMES.values(), "SAHF"},
        "aarch64": {name for patterns in aarch64._TABLE for *_, name in patterns},
    }
    for arch in ARCHITECTURES:
        features = catalogue.builtin().features[arch]
        for name, feature in features.items():
            assert feature.decoder and set(feature.decoder) <= known[arch], name
            assert set(explain.feature_names(feature.decoder, features).values()) == {name}


def test_each_architecture_has_levels_and_a_decoder():
    assert set(ARCHITECTURES) == set(get_args(Arch)) == set(catalogue.builtin().features)
    for arch in ARCHITECTURES:
        assert catalogue.builtin().levels_of(arch)
        assert (resources.PACKAGE / "formats" / "decoders" / f"{arch}.py").is_file()
