"""Decoding x86-64 with iced-x86. Each kind of instruction is classified once, when first met."""

from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import islice
from operator import attrgetter

import iced_x86 as iced
from iced_x86 import Code, Decoder, FlowControl, Instruction, Mnemonic

from wheelset.formats.decoders.isa import QUERY, Flow, Sets, Step

_SET_NAMES = {value: name for name, value in vars(iced.CpuidFeature).items() if name.isupper()}

_BASELINE_SETS = """
    INTEL8086 INTEL186 INTEL286 INTEL386 INTEL486 X64 CLFSH CMOV CX8 FPU FPU287 FPU387 FXSR
    MMX MULTIBYTENOP PAUSE SSE SSE2 SYSCALL TSC
"""
# Older CPUs take these for no-ops. The unwinder uses a shadow stack only if `rdssp` finds one.
_HINT_SETS = "CET_IBT CET_SS CLDEMOTE MPX PREFETCHITI PREFETCHW"
_HARMLESS_SETS = {*_BASELINE_SETS.split(), *_HINT_SETS.split()}
# Compilers emit `tzcnt` for the baseline where its older reading, `bsf`, gives the same answer.
_HARMLESS = {Mnemonic.TZCNT}

_JUNK_NAMES = """
    INVALID IN OUT INSB INSW INSD OUTSB OUTSW OUTSD INT INT1 IRET IRETD IRETQ RETF ENTER XLATB
    LOOPE LOOPNE CMC SYSENTER SLDT STR VERR VERW LAR LSL SGDT SIDT FBLD FBSTP FICOM FICOMP
"""
_JUNK = {getattr(Mnemonic, name) for name in _JUNK_NAMES.split()}
_JUNK_FORMS = ("MOFFS", "SREG", "M1616", "M1632", "M1664", "RETNQ_IMM16")
_KIND = attrgetter("code")
_CODE_NAMES = {value: name for name, value in vars(Code).items() if name.isupper()}

_FLOWS = {
    FlowControl.CALL: Flow.CALL,
    FlowControl.INDIRECT_CALL: Flow.CALL,
    FlowControl.CONDITIONAL_BRANCH: Flow.BRANCH,
    FlowControl.UNCONDITIONAL_BRANCH: Flow.JUMP,
    FlowControl.INDIRECT_BRANCH: Flow.SWITCH,
    FlowControl.RETURN: Flow.STOP,
    FlowControl.EXCEPTION: Flow.STOP,
}

_ordinary: set[int] = set()
"""The kinds met so far that are neither junk nor beyond the baseline."""


@cache
def classify(code: int) -> tuple[Flow, Sets]:
    instruction = Instruction()
    instruction.code = code  # type: ignore[assignment]
    mnemonic = instruction.mnemonic
    if (
        mnemonic in _JUNK
        or instruction.is_privileged
        or any(form in _CODE_NAMES[code] for form in _JUNK_FORMS)
    ):
        return Flow.JUNK, ()
    names = [_SET_NAMES[feature] for feature in instruction.cpuid_features()]
    if mnemonic in (Mnemonic.LAHF, Mnemonic.SAHF):
        names = ["SAHF"]
    if mnemonic == Mnemonic.XGETBV:
        names = [QUERY]
    sets = () if mnemonic in _HARMLESS else tuple(n for n in names if n not in _HARMLESS_SETS)
    if not sets:
        _ordinary.add(code)
    if mnemonic in (Mnemonic.NOP, Mnemonic.INT3):
        return Flow.PADDING, sets
    return _FLOWS.get(instruction.flow_control, Flow.NEXT), sets


def sweep(code: bytes) -> tuple[Counter[str], bool] | None:
    if _ordinary.issuperset(kinds := list(map(_KIND, Decoder(64, code)))):
        return None
    counts = Counter(kinds)
    found: Counter[str] = Counter()
    clean = True
    for kind in counts.keys() - _ordinary:
        flow, sets = classify(kind)
        clean &= flow is not Flow.JUNK
        for name in sets:
            found[name] += counts[kind]
    return (found, clean) if found else None


def steps(code: bytes, base: int, start: int, strict: bool) -> Iterator[Step]:
    decoder = Decoder(64, code, ip=start)
    decoder.position = start - base
    for instruction in decoder:
        flow, sets = classify(instruction.code)
        end = instruction.next_ip
        if flow is Flow.NEXT:
            zeros = code.startswith(b"\0\0", start - base)
            yield start, end, Flow.JUNK if zeros else flow, None, sets
        else:
            yield start, end, flow, instruction.near_branch_target or None, sets
        start = end


def describe(code: bytes, address: int) -> tuple[str, Sets]:
    instruction = Decoder(64, code, ip=address).decode()
    return format(instruction, "ixs"), classify(instruction.code)[1]


def boundary(code: bytes) -> int:
    """Decoding falls into step by itself within a few instructions."""
    return sum(map(len, islice(Decoder(64, code), 64)))
