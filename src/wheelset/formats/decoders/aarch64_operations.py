"""Translating Arm64 into the operations of `operations.py`, by the Arm manual's encoding groups."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np

from wheelset.formats.decoders.aarch64 import flow_of, sets_of, signed_offset, words_of
from wheelset.formats.decoders.isa import QUERY, Flow
from wheelset.formats.decoders.operations import (
    FLAGS,
    SCRATCH,
    SP,
    TEMPORARY,
    Condition,
    Convention,
    Instruction,
    Kind,
    Memory,
    Numbers,
    Op,
    Operand,
    References,
    Use,
)

_X = [f"x{number}" for number in range(31)]
_OR_SP = [*_X, SP]
_OR_ZERO: list[Operand] = [*_X, 0]
_OR_NOWHERE = [*_X, TEMPORARY]
_CONDITIONS: list[Condition | None] = [
    "eq", "ne", "hs", "lo", "mi", "pl", None, None, "hi", "ls", "ge", "lt", "gt", "le", None, None,
]  # fmt: skip
_LOGICAL: tuple[Kind, ...] = ("and", "or", "xor", "and")
_SHIFTS: tuple[Kind, ...] = ("shl", "shr", "sar", "mix")
_BTI_C = 0xD503245F
_PAGE_LIFE = 8192
"""How many instructions after an `adrp` are searched for those that complete its address."""

Ops = tuple[Op, ...]


def convention(windows: bool) -> Convention:
    return Convention(tuple(_X[:8]), ("x0", "x1"), frozenset({SP, *_X[19:30]}), "x29", 0)


def lift(code: bytes, base: int, start: int) -> Iterator[Instruction]:
    for word in words_of(code)[start - base >> 2 :]:
        flow, distance = flow_of(word)
        if flow is Flow.STOP and word >> 24 == 0xD4:  # brk
            flow = Flow.JUNK
        ops, via, condition = _translate(word)
        if word & 0x1F000000 == 0x10000000:
            out, address = _OR_NOWHERE[word & 31], _relative(word, start)
            ops = (Op("page" if word >> 31 else "address", out, Memory(None, address, 0)),)
        elif word & 0xBF000000 == 0x18000000:  # ldr of a literal
            literal = Memory(None, start + signed_offset(word, 5, 19), 4 << (word >> 30))
            ops = (Op("copy", _OR_NOWHERE[word & 31], literal),)
        target = None if distance is None else start + distance
        yield Instruction(start, start + 4, flow, target, sets_of(word), ops, via, condition)
        start += 4


def _relative(word: int, address: int) -> int:
    """The result of `adr` or `adrp`."""
    distance = signed_offset(word, 5, 19) | word >> 29 & 3
    return (address & ~0xFFF) + (distance << 12) if word >> 31 else address + distance


@lru_cache(1 << 16)
def _translate(word: int) -> tuple[Ops, Operand, Condition | None]:
    group, first, bits = word >> 25 & 15, word & 31, 32 << (word >> 31)
    if group >> 1 == 0b100:
        return _immediate(word, bits), None, None
    if group & 0b0101 == 0b0100:
        return _load_or_store(word), None, None
    if group & 0b0111 == 0b0101:
        return _registers(word, bits), None, _CONDITIONS[word >> 12 & 15]
    if group & 0b0111 == 0b0111:
        return _vector(word), None, None
    if word >> 24 == 0x54:
        return (), FLAGS, _CONDITIONS[word & 15]
    if word & 0x7E000000 == 0x34000000:  # cbz and tbz leave the flags alone
        compare = Op("compare", SCRATCH, _OR_ZERO[first], 0, bits)
        return (compare,), SCRATCH, _CONDITIONS[word >> 24 & 1]
    if word & 0x7E000000 == 0x36000000:
        bit = word >> 26 & 32 | word >> 19 & 31
        sign = Op("compare", SCRATCH, _OR_ZERO[first], 0, bit + 1)
        return (sign,), SCRATCH, "mi" if word >> 24 & 1 else "pl"
    if word & 0xFE000000 == 0xD6000000:
        return (), _OR_ZERO[word >> 5 & 31], None
    if word & 0xFFF00000 == 0xD5300000:  # mrs
        return (Op("query" if QUERY in sets_of(word) else "copy", _OR_NOWHERE[first]),), None, None
    if group == 0b0010:  # SVE may set the flags, and count into a general register
        counts = word & 0xFF20C000 in (0x0420C000, 0x04204000) or word & 0xFF38C000 == 0x25208000
        return (
            (Op("copy", FLAGS), Op("copy", _OR_NOWHERE[first] if counts else SCRATCH)),
            None,
            None,
        )
    return (), None, None


def _add_or_subtract(word: int, out: str, a: Operand, b: Operand, bits: int) -> Ops:
    subtracts, sets_flags = word >> 30 & 1, word >> 29 & 1
    result = Op("sub" if subtracts else "add", out, a, b, bits)
    if not sets_flags:
        return (result,)
    if subtracts or (isinstance(b, int) and b):
        other = -b if isinstance(b, int) and not subtracts else b
        return Op("compare", FLAGS, a, other, bits), *([result] if out != TEMPORARY else ())
    return result, Op("result", FLAGS, out, None, bits)


def _logical(word: int, out: str, a: Operand, b: Operand, bits: int) -> Ops:
    action = word >> 29 & 3
    if action == 1 and a == 0:  # mov
        return (Op("copy", out, b, None, bits),)
    result = Op(_LOGICAL[action], out, a, b, bits)
    return (result, Op("result", FLAGS, out, None, bits)) if action == 3 else (result,)


def _immediate(word: int, bits: int) -> Ops:
    form, action = word >> 23 & 7, word >> 29 & 3
    out, source = _OR_NOWHERE[word & 31], _OR_ZERO[word >> 5 & 31]
    if form == 0b010:
        value = (word >> 10 & 0xFFF) << 12 * (word >> 22 & 1)
        out = out if action & 1 else _OR_SP[word & 31]
        return _add_or_subtract(word, out, _OR_SP[word >> 5 & 31], value, bits)
    if form == 0b100:
        out = out if action == 3 else _OR_SP[word & 31]
        return _logical(word, out, source, _bitmask(word), bits)
    if form == 0b101:
        value, shift = word >> 5 & 0xFFFF, 16 * (word >> 21 & 3)
        if action == 3:  # movk
            return Op("and", out, out, ~(0xFFFF << shift)), Op("or", out, out, value << shift, bits)
        return (Op("copy", out, value << shift if action else ~(value << shift), None, bits),)
    if form != 0b110:
        return (Op("mix", out, source, _OR_ZERO[word >> 16 & 31]),)
    # A bit field, which is either extracted (lsr, ubfx, bfxil) or moved up (lsl, ubfiz, bfi).
    rotation, top = word >> 16 & 63, word >> 10 & 63
    low, position = (rotation, 0) if top >= rotation else (0, bits - rotation)
    width = top - low + 1
    field: Ops = (Op("shr", SCRATCH, source, low, top + 1),)
    if action == 0:
        field += (Op("extend", SCRATCH, SCRATCH, width),)
    if action != 1:
        return *field, Op("shl", out, SCRATCH, position, bits)
    cleared = Op("and", out, out, ~((1 << width) - 1 << position))
    return *field, cleared, Op("shl", SCRATCH, SCRATCH, position), Op("or", out, out, SCRATCH, bits)


def _bitmask(word: int) -> int:
    """The manual's DecodeBitMasks."""
    rotation, ones = word >> 16 & 63, word >> 10 & 63
    size = 1 << max((word >> 16 & 64 | ~ones & 63).bit_length() - 1, 0)
    run, rotation = (2 << ones % size) - 1, rotation % size
    element = (run >> rotation | run << size - rotation) & (1 << size) - 1
    return sum(element << shift for shift in range(0, 64, size))


def _registers(word: int, bits: int) -> Ops:
    out, a, b = _OR_NOWHERE[word & 31], _OR_ZERO[word >> 5 & 31], _OR_ZERO[word >> 16 & 31]
    form, amount, group = word >> 24 & 31, word >> 10 & 63, word >> 21 & 0xFF
    if form == 0b01011 and word >> 21 & 1:  # with an extended register
        width = 8 << (amount >> 3 & 3)
        signed = Op("extend", SCRATCH, b, width)
        extended = signed if amount & 32 else Op("copy", SCRATCH, b, None, width)
        out = out if word >> 29 & 1 else _OR_SP[word & 31]
        result = _add_or_subtract(word, out, _OR_SP[word >> 5 & 31], SCRATCH, bits)
        return extended, Op("shl", SCRATCH, SCRATCH, amount & 7), *result
    if form in (0b01010, 0b01011):
        before: Ops = ()
        if amount:
            before, b = (Op(_SHIFTS[word >> 22 & 3], SCRATCH, b, amount, bits),), SCRATCH
        if word >> 21 & 1:
            before, b = (*before, Op("xor", SCRATCH, b, -1, bits)), SCRATCH
        return before + (_logical if form == 0b01010 else _add_or_subtract)(word, out, a, b, bits)
    if group == 0b11010010:  # ccmp and ccmn
        other = word >> 16 & 31 if word & 0x800 else b
        if not word >> 30 & 1:
            other = -other if isinstance(other, int) else None
        return Op("compare", SCRATCH, a, other, bits), Op("chain", FLAGS, SCRATCH, word & 15)
    if group == 0b11010100:  # csel, csinc, csinv and csneg
        changes: Ops = (Op("xor", SCRATCH, b, -1, bits),) if word >> 30 & 1 else ()
        if word >> 10 & 1:
            changes += (Op("add", SCRATCH, SCRATCH if changes else b, 1, bits),)
        return *changes, Op("select", out, a, SCRATCH if changes else b, bits)
    if word & 0x7FE0F000 == 0x1AC02000:
        return (Op(_SHIFTS[word >> 10 & 3], out, a, b, bits),)
    one_source = word >> 21 & 0x3FF == 0b1011010110
    ops: Ops = (Op("mix", out, a, None if one_source else b),)
    if form == 0b11011:  # madd
        ops += (Op("mix", out, out, _OR_ZERO[word >> 10 & 31]),)
    return (*ops, Op("mix", FLAGS, out)) if word >> 29 & 1 else ops


def _load_or_store(word: int) -> Ops:
    base, vector, size = _OR_SP[word >> 5 & 31], word >> 26 & 1, 1 << (word >> 30)
    loads, form = word >> 22 & 1, word >> 27 & 7
    if form == 0b101:
        return _pair(word, base, vector)
    if form == 0b111:
        return _single(word, base, vector)
    if form == 0b011:  # a literal
        return (Op("copy", f"v{word & 31}" if vector else _OR_NOWHERE[word & 31]),)
    if vector:  # ld1, st1 and their kin
        ops = _transfer(loads, f"v{word & 31}", Memory(base, 0, 16), "mix")
        return (*ops, Op("add", base, base)) if word >> 23 & 1 else ops
    if not loads and not word >> 23 & 1:  # stxr gives a status
        stored = Op("copy", Memory(base, 0, size), _OR_ZERO[word & 31])
        return stored, Op("copy", _OR_NOWHERE[word >> 16 & 31])
    return _transfer(loads, _transferred(word & 31, vector, loads), Memory(base, 0, size))


def _pair(word: int, base: str, vector: int) -> Ops:
    """ldp and stp."""
    loads, size = word >> 22 & 1, 4 << (word >> 30 if vector else word >> 31)
    step = signed_offset(word, 15, 7) // 4 * size
    offset = 0 if word >> 23 & 3 == 1 else step
    first, second = (
        _transfer(loads, _transferred(number, vector, loads), Memory(base, at, size))
        for number, at in ((word & 31, offset), (word >> 10 & 31, offset + size))
    )
    ops = second + first if loads and first[0].out == base else first + second
    return (*ops, Op("add", base, base, step)) if step and word >> 23 & 1 else ops


def _single(word: int, base: str, vector: int) -> Ops:
    """ldr, str and their kin, and the atomic operations."""
    size = 16 if vector and word >> 23 & 1 else 1 << (word >> 30)
    signed = not vector and bool(word >> 23 & 1)
    loads, step = word >> 22 & 1 | signed, 0
    if signed and size == 8:  # prfm
        return ()
    if word >> 24 & 1:
        place = Memory(base, (word >> 10 & 0xFFF) * size, size)
    elif not word >> 21 & 1:
        offset = signed_offset(word, 12, 9) // 4
        step = offset if word >> 10 & 1 else 0
        place = Memory(base, 0 if word >> 10 & 3 == 1 else offset, size)
    elif word >> 10 & 3 == 2:
        place = Memory(base, 0, size, _OR_NOWHERE[word >> 16 & 31], size if word >> 12 & 1 else 1)
    else:  # an atomic operation
        old = Op("mix", _OR_NOWHERE[word & 31], Memory(base, 0, size))
        return Op("mix", Memory(base, 0, size), _OR_ZERO[word >> 16 & 31]), old
    ops = _transfer(loads, _transferred(word & 31, vector, loads), place)
    if signed:
        out = _OR_NOWHERE[word & 31]
        ops += (Op("extend", out, out, 8 * size, 32 if word >> 22 & 1 else 64),)
    return (*ops, Op("add", base, base, step)) if step else ops


def _transferred(number: int, vector: int, loads: int) -> Operand:
    return f"v{number}" if vector else _OR_NOWHERE[number] if loads else _OR_ZERO[number]


def _transfer(loads: int, register: Operand, place: Memory, kind: Kind = "copy") -> Ops:
    """A load or a store. A vector register is followed as two halves of 8 bytes."""
    parts = [(register, place._replace(size=min(place.size, 8)))]
    if place.size > 8:
        parts.append((f"{register}+", place._replace(offset=place.offset + 8, size=8)))
    return tuple(Op(kind, str(r), at) if loads else Op(kind, at, r) for r, at in parts)


def _vector(word: int) -> Ops:
    """Compilers move pairs of pointers and of flags through the vector registers."""
    out, source = f"v{word & 31}", f"v{word >> 5 & 31}"
    general_out, general_source = _OR_NOWHERE[word & 31], _OR_ZERO[word >> 5 & 31]
    if word & 0x5F20FC00 == 0x1E200000:  # to or from an integer
        kind: Kind = "copy" if word >> 17 & 7 == 3 else "mix"
        if word >> 16 & 7 in (2, 3, 7):
            return (Op(kind, out, general_source, None, 32 << (word >> 31)),)
        return (Op(kind, general_out, source, None, 32 << (word >> 31)),)
    if word & 0x5F203C00 == 0x1E202000 or word & 0x5F200C00 == 0x1E200400:  # fcmp, fccmp
        return (Op("copy", FLAGS),)
    if word & 0x9FFF0FE0 == 0x0F000400:  # movi of zero
        return Op("copy", out, 0), Op("copy", f"{out}+", 0)
    other: Operand = f"v{word >> 16 & 31}" if word & 0x00200400 == 0x00200400 else None
    if word & 0xBFE08400 == 0x0E000400:  # dup, ins, smov, umov
        if word >> 11 & 15 in (5, 7):
            return (Op("mix", general_out, source, f"{source}+"),)
        if word >> 11 & 1:
            inserted = Op("mix", out, general_source, out if word >> 12 & 1 else None)
            return inserted, Op("mix", f"{out}+", out)
    return Op("mix", out, source, other), Op("mix", f"{out}+", out, f"{source}+")


def references(code: bytes, base: int, functions: Numbers) -> Iterator[References]:
    words = np.frombuffer(code, "<u4", len(code) // 4)

    def matching(mask: int, value: int) -> tuple[Numbers, Numbers]:
        at = np.flatnonzero(words & mask == value)
        return at, words[at].astype(np.int64)

    def field(word: Numbers, shift: int, bits: int) -> Numbers:
        value = word >> shift & (1 << bits) - 1
        return 4 * (value - (value >> bits - 1 << bits))

    for use, mask, value, shift, bits in (
        (Use.CALL, 0xFC000000, 0x94000000, 0, 26),
        (Use.JUMP, 0xFC000000, 0x14000000, 0, 26),
        (Use.JUMP, 0xFF000000, 0x54000000, 5, 19),
        (Use.JUMP, 0x7E000000, 0x34000000, 5, 19),
        (Use.JUMP, 0x7E000000, 0x36000000, 5, 14),
        (Use.ADDRESS, 0x9F000000, 0x10000000, 5, 19),
    ):
        at, word = matching(mask, value)
        low = word >> 29 & 3 if use is Use.ADDRESS else 0
        yield base + 4 * at, base + 4 * at + field(word, shift, bits) + low, np.full(len(at), use)

    at, word = matching(0x9F000000, 0x90000000)
    pages = (base + 4 * at & ~0xFFF) + ((field(word, 5, 19) | word >> 29 & 3) << 12)
    order = np.argsort(keys := (word & 31) << 32 | at)
    keys, pages = np.append(keys[order], 1 << 62), np.append(pages[order], 0)

    # Compilers also move a page into another register.
    at, word = matching(0xFFE0FFE0, 0xAA0003E0)
    index = np.searchsorted(keys, key := (word >> 16 & 31) << 32 | at) - 1
    moves = (key - keys[index] > 0) & (key - keys[index] < 16) & (word & 31 >= 19)
    order = np.argsort(keys := np.append(keys, ((word & 31) << 32 | at)[moves]))
    keys, pages = keys[order], np.append(pages, pages[index][moves])[order]

    at, word = np.concatenate(
        [matching(0xFFC00000, 0x91000000), matching(0x3B000000, 0x39000000)], 1
    )
    adds, wide = word >> 24 == 0x91, word & 0x04800000 == 0x04800000
    stores = ~adds & (np.where(wide, word >> 22 & 1, word >> 22 & 3) == 0)
    uses = np.select([adds, stores, wide], [Use.ADDRESS, Use.STORE, Use.WIDE_LOAD], Use.LOAD)
    offsets = (word >> 10 & 0xFFF) << np.select([adds, wide], [0, 4], word >> 30)
    # Pair each with the `adrp` of its base register before it, until that register is overwritten.
    register = word >> 5 & 31
    previous = np.maximum(np.searchsorted(keys, key := register << 32 | at) - 1, 0)
    overwrites = (word & 31 == register) & ~stores & (word >> 26 & 1 == 0) & (key > keys[previous])
    last = np.full(len(keys), 1 << 62)
    np.minimum.at(last, previous[overwrites], key[overwrites])
    function = np.searchsorted(functions, base + 4 * at, "right")
    function_of_key = np.searchsorted(functions, base + 4 * (keys & 0xFFFFFFFF), "right")
    # A register that calls preserve may also get its page elsewhere in the function.
    for distance in (0, -1, 1):
        index = np.clip(previous + distance, 0, len(keys) - 1)
        near = (np.abs(key - keys[index]) < _PAGE_LIFE) & ((distance == 0) | (register >= 19))
        near &= function_of_key[index] == function
        sure = (key <= last[index]) & ((key > keys[index]) | (register >= 19))
        keep = near & (sure | adds)
        found = np.where(sure, uses, Use.DOUBTFUL)[keep]
        yield base + 4 * at[keep], (pages[index] + offsets)[keep], found


def stub_slot(code: bytes, base: int) -> int | None:
    words = list(words_of(code))
    if words[:1] == [_BTI_C]:
        words, base = words[1:], base + 4
    if len(words) < 4 or words[0] & 0x9F00001F != 0x90000010:  # adrp x16
        return None
    if words[1] & 0xFFC003FE != 0xF9400210 or not {0xD61F0200, 0xD61F0220} & {*words[2:5]}:
        return None
    return _relative(words[0], base) + 8 * (words[1] >> 10 & 0xFFF)
