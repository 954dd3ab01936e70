"""What the CPU and the operating system answer when code asks them about features."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from msgspec.structs import replace

from wheelset.planning.catalogue.cpu import Feature
from wheelset.steps.audit.dispatch import values
from wheelset.steps.audit.dispatch.features import ASKED, OVERRIDDEN, Features, Proof
from wheelset.steps.audit.dispatch.program import Program
from wheelset.steps.audit.dispatch.values import VAGUE, Address, Value
from wheelset.steps.audit.trace import Region

_SSE2_AND_OLDER = (0, 4, 8, 15, 23, 24, 25, 26)
"""The bits of EDX in leaf 1 that every x86-64 CPU sets."""
_NEON = (0, 1)
_AT_HWCAP, _AT_HWCAP2 = 16, 26
_OF_EVERY_USER = re.compile(rb"PATH|HOME|USER\w*|LANG|LC_\w+|PWD|SHELL|TE?MP\w*|TERM|TZ|OS")
_FEATURE_VARIABLE = re.compile(r"cpu|isa_|cap_P")
_PROFILING_TRAMPOLINE = bytes.fromhex("4883ec20 48891c24 4889442408")
"""How `_dl_runtime_profile` starts."""
_FOREIGN = re.compile(r"_?Py|(?:m|c|re)alloc$|_Zn[aw]m|__cxa_")

UNMODELLED = ("GetEnabledXStateFeatures", "android_getCpuFeatures", "__x86_get_cpuid_feature_leaf")
QUERIES = ("getauxval", "__getauxval", "sysctlbyname", "IsProcessorFeaturePresent", *UNMODELLED)


class Reply(NamedTuple):
    result: Value
    output: Value = None
    """What is stored through the second argument."""


def as_compiled(program: Program, known: Mapping[str, Feature]) -> Mapping[str, Feature]:
    """MSVC's runtime has one level for AVX2, and its STL takes that level to include LZCNT."""
    if not program.is_from_msvc or "avx2" not in known:
        return known
    return {**known, "avx2": replace(known["avx2"], enables=(*known["avx2"].enables, "lzcnt"))}


def instruction(
    features: Features, kind: str, leaf: Value, subleaf: Value, number: object
) -> Value:
    if kind == "xcr0":
        return values.answer(features.xcr0(), 32)
    if kind == "cpuid" and isinstance(leaf, int) and isinstance(number, int):
        always = _SSE2_AND_OLDER if (leaf, number) == (1, 3) else ()
        return values.answer(features.cpuid(leaf, subleaf, number), 32, always)
    return values.truncate(VAGUE, 32 if kind == "cpuid" else 64)


def hwcap(features: Features, entry: int = _AT_HWCAP) -> Value:
    return values.answer(features.hwcap(entry), 64, _NEON if entry == _AT_HWCAP else ())


def call(program: Program, features: Features, name: str, argument: Value) -> Reply | None:
    """None for a function, or a question, that is not about the CPU's features."""
    text = program.read(argument.at, 64).partition(b"\0")[0] if type(argument) is Address else None
    if name in ("getauxval", "__getauxval"):
        if isinstance(argument, int) and argument in (_AT_HWCAP, _AT_HWCAP2):
            return Reply(hwcap(features, argument) if program.code.arch == "aarch64" else VAGUE)
        return None if isinstance(argument, int) else Reply(VAGUE)
    if name == "IsProcessorFeaturePresent":
        return Reply(_yes_or_no(features.system(argument)))
    if name == "sysctlbyname" and (
        text is None or text.startswith((b"hw.opt", b"machdep", b"hw.cpu"))
    ):
        proof = features.system(text and text.decode("latin-1"))
        return Reply(None, _yes_or_no(proof) if proof else values.truncate(VAGUE, 32))
    if name in ("getenv", "secure_getenv") and text and not _OF_EVERY_USER.fullmatch(text):
        return Reply(values.one_of([(0, 0), (values.NOT_NULL, OVERRIDDEN)]))
    return Reply(VAGUE) if name in UNMODELLED else None


def _yes_or_no(proof: Proof) -> Value:
    return values.one_of([(0, ASKED), (1, proof | ASKED)])


def is_glibc_own(program: Program, region: Region, extension: str) -> bool:
    """What a static glibc uses outside its ifuncs, after tests that it keeps in structs."""
    return program.has_static_glibc and (
        extension in ("XSAVE", "XSAVEC", "RTM", "HLE_OR_RTM", "FEAT_MTE")
        or _PROFILING_TRAMPOLINE in program.read(region.address, 20)
    )


def reads_features_from_proc(program: Program) -> bool:
    """On x86-64, most code reads /proc/cpuinfo only for the processor's name."""
    if program.code.arch != "x86_64":
        return program.holds(b"/proc/cpuinfo") or program.holds(b"/proc/self/auxv")
    words = (b"\0avx", b" avx", b"\0sse4", b" sse4")
    return program.holds(b"/proc/cpuinfo") and any(map(program.holds, words))


def holds_features(imported: str) -> bool:
    """Whether a variable of another library may hold the CPU's answers."""
    return bool(_FEATURE_VARIABLE.search(imported))


def is_foreign(imported: str) -> bool:
    """Whether a function's result is surely no answer of the CPU."""
    return bool(_FOREIGN.match(imported))
