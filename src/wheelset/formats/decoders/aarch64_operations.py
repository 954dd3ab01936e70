"""Translating Arm64 into the operations of `operations.py`, by the Arm manual's encoding groups."""

import re
from collections.abc import Iterator
from functools import lru_cache

from wheelset.formats.decoders.aarch64 import flow_of, sets_of, signed_offset, words_of
from wheelset.formats.decoders.isa import Flow
from wheelset.formats.decoders.operations import (
    FLAGS,
    SP,
    TEMPORARY,
    Convention,
    Instruction,
    Kind,
    Memory,
    Op,
    Operand,
    Reference,
)

QUERY = rb"\x38\xd5(?<=[\x00-\x07]..)"
"""`mrs` of MIDR_EL1 or of an ID register, which Linux emulates."""

_X = [f"x{number}" for number in range(31)]
_OR_SP = [*_X, SP]
_OR_ZERO: list[Operand] = [*_X, 0]
_OR_NOWHERE = [*_X, TEMPORARY]
_NONZERO = {0: False, 1: True}
_BTI_C = 0xD503245F
# The top bytes of b, bl, b.cond, cbz, tbz, adr and adrp.
_REFERRING = re.compile(
    rb"[\x14-\x17\x94-\x97\x54\x34-\x37\xb4-\xb7\x10\x30\x50\x70\x90\xb0\xd0\xf0]"
)
_PAGE_LIFE = 2048
"""How many instructions after an `adrp` are searched for those that complete its address."""


def convention(windows: bool) -> Convention:
    return Convention(tuple(_X[:8]), ("x0", "x1"), frozenset({SP, *_X[19:30]}), 0)


def lift(code: bytes, base: int, start: int) -> Iterator[Instruction]:
    for word in words_of(code)[start - base >> 2 :]:
        flow, distance = flow_of(word)
        if flow is Flow.STOP and word >> 24 == 0xD4:  # brk
            flow = Flow.JUNK
        ops, via, nonzero = _translate(word)
        if word & 0x1F000000 == 0x10000000:
            out, address = _OR_NOWHERE[word & 31], _relative(word, start)
            near = Op("address", out, Memory(None, None, address, 0))
            ops = (Op("page", out, address) if word >> 31 else near,)
        elif word >> 24 == 0x58:
            ops = (Op("literal", _OR_NOWHERE[word & 31], start + signed_offset(word, 5, 19)),)
        target = None if distance is None else start + distance
        yield Instruction(start, start + 4, flow, target, sets_of(word), ops, via, nonzero)
        start += 4


def _relative(word: int, address: int) -> int:
    """The result of `adr` or `adrp`."""
    distance = signed_offset(word, 5, 19) | word >> 29 & 3
    return (address & ~0xFFF) + (distance << 12) if word >> 31 else address + distance


@lru_cache(1 << 16)
def _translate(word: int) -> tuple[tuple[Op, ...], Operand, bool | None]:
    group, first = word >> 25 & 15, word & 31
    if group >> 1 == 0b100:
        return _immediate(word), None, None
    if group & 0b0101 == 0b0100:
        return _load_or_store(word), None, None
    if group & 0b0111 == 0b0101:
        return _registers(word), None, _NONZERO.get(word >> 12 & 15)
    if group & 0b0111 == 0b0111:
        return _vector(word), None, None
    if word >> 24 == 0x54:
        return (), FLAGS, _NONZERO.get(word & 15)
    if word & 0x7E000000 == 0x34000000:
        return (), _OR_ZERO[first], bool(word >> 24 & 1)
    if word & 0x7E000000 == 0x36000000:
        bit = word >> 26 & 32 | word >> 19 & 31
        return (Op("and", TEMPORARY, _OR_ZERO[first], 1 << bit),), TEMPORARY, bool(word >> 24 & 1)
    if word & 0xFE000000 == 0xD6000000:
        return (), _OR_ZERO[word >> 5 & 31], None
    if word & 0xFFF00000 == 0xD5300000:
        about_itself = word & 0xFFFFF800 == 0xD5380000
        return (Op("query" if about_itself else "copy", _OR_NOWHERE[first]),), None, None
    return (), None, None


def _immediate(word: int) -> tuple[Op, ...]:
    form, action, wide = word >> 23 & 7, word >> 29 & 3, word >> 31
    out, source = _OR_NOWHERE[word & 31], _OR_ZERO[word >> 5 & 31]
    if form == 0b010:
        value = (word >> 10 & 0xFFF) << 12 * (word >> 22 & 1)
        signed, source = -value if action & 2 else value, _OR_SP[word >> 5 & 31]
        if action & 1:
            return Op("compare", FLAGS, source, -signed), Op("add", out, source, signed)
        return (Op("add", _OR_SP[word & 31], source, signed),)
    if form == 0b100:
        mask = _bitmask(word) & (1 << 32 + 32 * wide) - 1
        if action == 3:
            return Op("and", out, source, mask), Op("copy", FLAGS, out)
        kinds: tuple[Kind, ...] = ("and", "or", "mix")
        return (Op(kinds[action], _OR_SP[word & 31], source, mask),)
    if form == 0b101:
        value = (word >> 5 & 0xFFFF) << 16 * (word >> 21 & 3)
        if action == 3:
            return (Op("or", out, out, value),)
        return (Op("copy", out, value if action else ~value),)
    low, high = word >> 16 & 63, word >> 10 & 63
    if form == 0b110 and action == 2 and high >= low:  # ubfx, lsr
        return Op("shift", out, source, low), Op("and", out, out, (2 << high - low) - 1)
    return (Op("mix", out, source, out if form == 0b110 and action == 1 else 0),)


def _bitmask(word: int) -> int:
    """The manual's DecodeBitMasks."""
    rotation, ones = word >> 16 & 63, word >> 10 & 63
    size = 1 << max((word >> 16 & 64 | ~ones & 63).bit_length() - 1, 0)
    run, rotation = (2 << ones % size) - 1, rotation % size
    element = (run >> rotation | run << size - rotation) & (1 << size) - 1
    return sum(element << shift for shift in range(0, 64, size))


def _registers(word: int) -> tuple[Op, ...]:
    out, a, b = _OR_NOWHERE[word & 31], _OR_ZERO[word >> 5 & 31], _OR_ZERO[word >> 16 & 31]
    form, action, plain = word >> 24 & 31, word >> 29 & 3, not word >> 10 & 63
    if form == 0b01010:
        kinds: tuple[Kind, ...] = ("and", "or", "mix", "and")
        inverted = word >> 21 & 1
        if action == 1 and a == 0 and plain:
            return (Op("not" if inverted else "copy", out, b),)
        result = Op(kinds[action] if plain and not inverted else "mix", out, a, b)
        return (result, Op("copy", FLAGS, out)) if action == 3 else (result,)
    if form == 0b01011:
        result = Op("add" if word >> 31 and not action and plain else "mix", out, a, b)
        if word >> 31 and not action and not plain:
            result = Op("address", out, Memory(_OR_SP[word >> 5 & 31], str(b), 0, 0))
        kind: Kind = "compare" if action == 3 and plain else "mix"
        return (Op(kind, FLAGS, a, b), result) if action & 1 else (result,)
    if word >> 21 & 0xFF == 0b11010010:  # ccmp
        other = word >> 16 & 31 if word & 0x800 else b
        return Op("compare", TEMPORARY, a, other), Op("chain", FLAGS, TEMPORARY, ~word >> 2 & 1)
    if word >> 21 & 0xFF == 0b11010100:
        if not word & 0x40000C00:
            return (Op("select", out, a, b),)
        if a == b == 0:  # cset gives 1 if the condition in its encoding does not hold
            return (Op("select", out, 0, 1),)
        return Op("mix", TEMPORARY, b, 0), Op("select", out, a, TEMPORARY)
    one_source = word >> 21 & 0x3FF == 0b1011010110
    return (Op("mix", out, a, 0 if one_source else b),)


def _load_or_store(word: int) -> tuple[Op, ...]:
    base, vector, size = _OR_SP[word >> 5 & 31], word >> 26 & 1, 1 << (word >> 30)
    numbers, offset, step, scaled = [word & 31], 0, 0, None
    loads, form = word >> 22 & 1, word >> 27 & 7
    if form == 0b101:  # a pair
        size = 4 << (word >> 30 if vector else word >> 31)
        numbers.append(word >> 10 & 31)
        offset = signed_offset(word, 15, 7) // 4 * size
        step = offset if word >> 23 & 1 else 0
        offset = 0 if word >> 23 & 3 == 1 else offset
    elif form == 0b111:
        size = 16 if vector and word >> 23 & 1 else size
        loads = loads if vector else word >> 22 & 3
        if word >> 24 & 1:
            offset = (word >> 10 & 0xFFF) * size
        elif not word >> 21 & 1:
            offset = signed_offset(word, 12, 9) // 4
            step = offset if word >> 10 & 1 else 0
            offset = 0 if word >> 10 & 3 == 1 else offset
        elif word >> 10 & 3 == 2:
            scaled = _OR_NOWHERE[word >> 16 & 31]
        else:  # an atomic operation
            loads = 1
    elif form == 0b011:  # a literal
        return (Op("copy", f"v{word & 31}" if vector else _OR_NOWHERE[word & 31]),)
    ops = []
    for position, number in enumerate(numbers):
        place = Memory(base, scaled, offset + position * size, size)
        if loads:
            ops.append(Op("copy", f"v{number}" if vector else _OR_NOWHERE[number], place))
        else:
            ops.append(Op("copy", place, f"v{number}" if vector else _OR_ZERO[number]))
    if ops[0].out == base:
        ops.reverse()
    return (*ops, Op("add", base, base, step)) if step else tuple(ops)


def _vector(word: int) -> tuple[Op, ...]:
    """Compilers move pairs of pointers and of flags through the vector registers."""
    out, source = word & 31, word >> 5 & 31
    if word & 0x5F20FC00 == 0x1E200000:  # to or from an integer
        if word >> 16 & 7 in (2, 3, 7):
            return (Op("copy", f"v{out}", _OR_ZERO[source]),)
        return (Op("copy", _OR_NOWHERE[out], f"v{source}"),)
    if word & 0xBFE08400 == 0x0E000400:  # dup, ins, smov, umov
        if word >> 11 & 15 in (5, 7):
            return (Op("mix", _OR_NOWHERE[out], f"v{source}", 0),)
        if word >> 11 & 1:
            return (Op("mix", f"v{out}", _OR_ZERO[source], f"v{out}" if word >> 12 & 1 else 0),)
    if word & 0x5F203C00 == 0x1E202000 or word & 0x5F200C00 == 0x1E200400:  # fcmp, fccmp
        return (Op("copy", FLAGS),)
    if word & 0x9FF80400 == 0x0F000400:  # movi
        return (Op("copy", f"v{out}", 0),)
    other = f"v{word >> 16 & 31}" if word & 0x00200400 == 0x00200400 else 0
    return (Op("mix", f"v{out}", f"v{source}", other),)


def references(code: bytes, base: int) -> Iterator[Reference]:
    words, end = words_of(code), base + len(code)
    for match in _REFERRING.finditer(code[3::4]):
        word, address = words[index := match.start()], base + 4 * index
        if word & 0x1F000000 != 0x10000000:
            flow, distance = flow_of(word)
            target = address + (distance or 0)
            if flow is Flow.CALL:
                yield address, target, "call"
            elif not base <= target < end:
                yield address, target, "jump"
        elif word >> 31:
            later = words[index + 1 : index + _PAGE_LIFE]
            yield from _completions(later, word & 31, _relative(word, address), address)
        else:
            target = _relative(word, address)
            yield address, target, "access" if base < target < end else "address"


def _completions(words: memoryview, register: int, page: int, source: int) -> Iterator[Reference]:
    """The addresses that instructions make of the page in a register, until it is overwritten."""
    used = False
    for word in words:
        if word >> 5 & 31 == register:
            if word & 0xFFC00000 == 0x91000000:
                used = True
                yield source, page + (word >> 10 & 0xFFF), "address"
            elif word & 0x3B000000 == 0x39000000:
                used, scale = True, 4 if word & 0x04800000 == 0x04800000 else word >> 30
                yield source, page + ((word >> 10 & 0xFFF) << scale), "access"
        if used and word & 31 == register and _overwrites(word):
            return


def _overwrites(word: int) -> bool:
    arithmetic = word >> 26 & 7 == 0b100 or word >> 25 & 7 == 0b101
    return arithmetic or word & 0x3E400000 == 0x38400000


def short_jumps(code: bytes, base: int, target: int) -> Iterator[int]:
    return iter(())


def stub_slot(code: bytes, base: int) -> int | None:
    words = list(words_of(code))
    if words[:1] == [_BTI_C]:
        words, base = words[1:], base + 4
    if len(words) < 4 or words[0] & 0x9F00001F != 0x90000010:  # adrp x16
        return None
    if words[1] & 0xFFC003FE != 0xF9400210 or not {0xD61F0200, 0xD61F0220} & {*words[2:5]}:
        return None
    return _relative(words[0], base) + 8 * (words[1] >> 10 & 0xFFF)
