"""Decoding Arm64: bit patterns find the extensions, and capstone is asked only when needed."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from wheelset.formats.decoders.isa import Flow, Sets, Step

_KEY_SHIFT = 21
_NAMES_DATA = re.compile(rb"[\x10\x18\x1c\x58\x5c\x98\x9c]")
_NOP = 0xD503201F


def _patterns() -> list[list[tuple[int, int, str]]]:
    """Mask, value and set of the patterns that can match, for each value of a word's top bits."""
    table: list[list[tuple[int, int, str]]] = [[] for _ in range(1 << 32 - _KEY_SHIFT)]
    for name, patterns in tomllib.loads(Path(__file__).with_suffix(".toml").read_text()).items():
        for pattern in patterns:
            bits = pattern.replace(" ", "").ljust(32, ".")
            mask = int(bits.replace("0", "1").replace(".", "0"), 2)
            keys = [0]
            for bit in bits[:-_KEY_SHIFT]:
                keys = [
                    key << 1 | v for key in keys for v in ((0, 1) if bit == "." else [int(bit)])
                ]
            for key in keys:
                table[key].append((mask, int(bits.replace(".", "0"), 2), name))
    return table


_TABLE = _patterns()


@lru_cache(1 << 16)
def sets_of(word: int) -> Sets:
    names = {name for mask, value, name in _TABLE[word >> _KEY_SHIFT] if word & mask == value}
    return () if "guarded" in names else tuple(sorted(names))


def words_of(code: bytes) -> memoryview:
    return memoryview(code)[: len(code) & ~3].cast("I")


@cache
def _disassembler() -> Any:
    import capstone  # type: ignore[import-untyped]

    return capstone.Cs(capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM)


@lru_cache(1 << 16)
def _text(word: int) -> str | None:
    for _, _, mnemonic, operands in _disassembler().disasm_lite(word.to_bytes(4, "little"), 0):
        return f"{mnemonic} {operands}".strip()
    return None


def sweep(code: bytes) -> tuple[Counter[str], bool] | None:
    words, table = words_of(code), _TABLE
    found = [name for word in words if table[word >> _KEY_SHIFT] for name in sets_of(word)]
    # Data is too often a valid instruction for anything but a trace to tell.
    return (Counter(found), False) if found else None


def signed_offset(word: int, shift: int, bits: int) -> int:
    field = word >> shift & (1 << bits) - 1
    return 4 * (field - (field >> bits - 1 << bits))


def flow_of(word: int) -> tuple[Flow, int | None]:
    """The flow of an instruction, and how far away its target is."""
    if word >> 26 & 7 != 0b101:
        return Flow.NEXT if word >> 25 & 15 or word >> 31 else Flow.JUNK, None
    if word & 0x7C000000 == 0x14000000:
        return Flow.CALL if word >> 31 else Flow.JUMP, signed_offset(word, 0, 26)
    if word >> 24 == 0x54 or word & 0x7E000000 == 0x34000000:
        return Flow.BRANCH, signed_offset(word, 5, 19)
    if word & 0x7E000000 == 0x74000000:  # the compare-and-branch of FEAT_CMPBR
        return Flow.BRANCH, signed_offset(word, 5, 9)
    if word & 0x7E000000 == 0x36000000:
        return Flow.BRANCH, signed_offset(word, 5, 14)
    if word & 0xFE9F0000 == 0xD61F0000:
        return (Flow.SWITCH, Flow.CALL, Flow.STOP, Flow.JUNK)[word >> 21 & 3], None
    if word & 0xFFE0001F == 0xD4200000:
        return Flow.STOP, None
    return Flow.PADDING if word == _NOP else Flow.NEXT, None


def steps(code: bytes, base: int, start: int, strict: bool) -> Iterator[Step]:
    for word in words_of(code)[start - base >> 2 :]:
        flow, distance = flow_of(word)
        sets = sets_of(word) if _TABLE[word >> _KEY_SHIFT] else ()
        if strict and flow is Flow.NEXT and _text(word) is None:
            flow = Flow.JUNK
        yield start, start + 4, flow, None if distance is None else start + distance, sets
        start += 4


def describe(code: bytes, address: int) -> tuple[str, Sets]:
    word = int.from_bytes(code[:4], "little")
    return _text(word) or f".inst {word:#010x}", sets_of(word)


def boundary(code: bytes) -> int:
    return 0


def is_outline_atomic(code: bytes, offset: int) -> bool:
    """Whether this is the LSE half of a compiler's helper: load a flag, test it, act, return."""
    before = words_of(code[max(offset - 12, 0) : offset])
    if len(before) < 3:
        return False
    page, load, test = before
    later = words_of(code[offset : offset + 64])
    return (
        page & 0x9F000000 == 0x90000000  # adrp
        and load & 0x3FC00000 == 0x39400000  # ldr or ldrb
        and test & 0x7D00001F == 0x34000000 | load & 31  # cbz or tbz
        and any(flow_of(word)[0] is Flow.STOP for word in later[:8])
        and (page & 31 == 16 or any(word & 0x3FC00000 == 0x08400000 for word in later))  # ldxr
    )


def data_offsets(code: bytes) -> set[int]:
    """The words that a literal load or an `adr` in this code points at, from its start."""
    words, found = words_of(code), set[int]()
    for match in _NAMES_DATA.finditer(code[3::4]):
        word = words[match.start()]
        target = 4 * match.start() + signed_offset(word, 5, 19)
        found.update(range(target, target + (8 if word >> 24 in (0x58, 0x5C) else 4), 4))
    return found
