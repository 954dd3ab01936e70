"""Translating x86-64 into the operations of `operations.py`."""

import re
from collections.abc import Callable, Iterator
from functools import cache
from typing import NamedTuple

import iced_x86 as iced
import numpy as np
from iced_x86 import ConditionCode, Decoder, OpAccess, OpKind, Register

from wheelset.formats.decoders.isa import Flow, Sets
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
from wheelset.formats.decoders.x86_64 import classify

_NAMES = {value: name.lower() for name, value in vars(Register).items() if name.isupper()}
_REGISTERS: dict[int, str | None] = {
    number: _NAMES[iced.RegisterExt.full_register(number)].replace("rsp", SP) for number in _NAMES
} | {Register.NONE: None}
_HIGH_BYTES = {Register.AH, Register.BH, Register.CH, Register.DH}
_MNEMONICS = {value: name.lower() for name, value in vars(iced.Mnemonic).items() if name.isupper()}
_READS = (OpAccess.READ, OpAccess.COND_READ, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE)
_WRITES = (OpAccess.WRITE, OpAccess.COND_WRITE, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE)
_CONDITIONS: dict[int, Condition] = {
    ConditionCode.E: "eq",
    ConditionCode.NE: "ne",
    ConditionCode.S: "mi",
    ConditionCode.B: "lo",
    ConditionCode.AE: "hs",
    ConditionCode.NS: "pl",
    ConditionCode.BE: "ls",
    ConditionCode.A: "hi",
    ConditionCode.L: "lt",
    ConditionCode.GE: "ge",
    ConditionCode.LE: "le",
    ConditionCode.G: "gt",
}
_TRAPS = {iced.Mnemonic.INT3, iced.Mnemonic.UD1, iced.Mnemonic.UD2}
_VECTOR_MOVE = re.compile(r"v?mov(?:[dq]|[au]p[sd]|dq[au])")
_STUB = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?[\xf2\x48]?\xff\x25(....)", re.DOTALL)
_size_of = cache(iced.MemorySizeExt.size)
_size_of_register = cache(iced.RegisterExt.size)

Ops = tuple[Op, ...]
Out = str | Memory
_translated: dict[bytes, tuple[Sets, Ops, None, Condition | None]] = {}


def convention(windows: bool) -> Convention:
    saved = frozenset({SP, "rbx", "rbp", "r12", "r13", "r14", "r15"})
    if windows:
        return Convention(("rcx", "rdx", "r8", "r9"), ("rax",), saved | {"rsi", "rdi"}, "rbp", 8)
    return Convention(("rdi", "rsi", "rdx", "rcx", "r8", "r9"), ("rax", "rdx"), saved, "rbp", 8)


def lift(code: bytes, base: int, start: int) -> Iterator[Instruction]:
    decoder = Decoder(64, code, ip=start)
    decoder.position = start - base
    for each in decoder:
        end = each.next_ip
        if known := _translated.get(encoding := code[start - base : end - base]):
            yield Instruction(start, end, Flow.NEXT, None, *known)
            start = end
            continue
        flow, sets = classify(each.code) if any(encoding) else (Flow.JUNK, ())  # zeros are padding
        condition = _CONDITIONS.get(each.condition_code)
        if flow is Flow.NEXT:
            ops, carries = _translate(each)
            known = sets, ops, None, "lo" if carries else condition
            if not each.is_ip_rel_memory_operand:
                _translated[encoding] = known
            yield Instruction(start, end, flow, None, *known)
        else:
            flow = Flow.JUNK if each.mnemonic in _TRAPS else flow
            target = each.near_branch_target or None
            indirect = target is None and flow in (Flow.CALL, Flow.SWITCH) and each.op_count
            via = _operand(each, 0) if indirect else FLAGS
            yield Instruction(start, end, flow, target, sets, (), via, condition)
        start = end


def _signed(value: int) -> int:
    return value - (value >> 63 << 64)


def _operand(each: iced.Instruction, number: int) -> Operand:
    kind = each.op_kind(number)
    if kind == OpKind.REGISTER:
        return _REGISTERS[each.op_register(number)]
    if kind == OpKind.MEMORY:
        base = None if each.is_ip_rel_memory_operand else _REGISTERS[each.memory_base]
        if each.segment_prefix in (Register.FS, Register.GS):
            base = "thread"
        offset, size = _signed(each.memory_displacement), _size_of(each.memory_size)
        return Memory(base, offset, size, _REGISTERS[each.memory_index], each.memory_index_scale)
    if OpKind.IMMEDIATE8 <= kind <= OpKind.IMMEDIATE32TO64:
        return each.immediate(number)
    return None


def _bits(each: iced.Instruction, number: int) -> int:
    if each.op_kind(number) == OpKind.REGISTER:
        return 8 * _size_of_register(each.op_register(number))
    return 8 * _size_of(each.memory_size) or 64


class _Form(NamedTuple):
    """What all the instructions of one iced code have in common."""

    name: str
    read: list[int]
    writes: bool
    sets_flags: bool
    clobbered: Ops
    """The registers that it writes without naming them."""


_forms: dict[int, _Form] = {}


def _form(sample: iced.Instruction) -> _Form:
    info = iced.InstructionInfoFactory().info(sample)
    numbers = range(sample.op_count)
    named = {_operand(sample, n) for n in numbers if info.op_access(n) in _WRITES}
    written = {_REGISTERS[r.register] for r in info.used_registers() if r.access in _WRITES}
    name = _MNEMONICS[sample.mnemonic]
    if name in ("mul", "div", "idiv", "cmpxchg") or (name, sample.op_count) == ("imul", 1):
        named -= {"rax", "rdx"}
    return _Form(
        name=re.sub(r"^(cmov|set)[a-z]{1,2}$", r"\1", name),
        read=[number for number in numbers if info.op_access(number) in _READS],
        writes=bool(numbers) and info.op_access(0) in _WRITES,
        sets_flags=bool(sample.rflags_modified),
        clobbered=tuple(Op("copy", r) for r in written - named if r and not r.startswith("zmm")),
    )


def _translate(each: iced.Instruction) -> tuple[Ops, bool]:
    """The operations, and whether they select by the carry flag."""
    form = _forms.get(each.code) or _forms.setdefault(each.code, _form(each))
    if form.name in _FIXED:
        return _FIXED[form.name], False
    operands = [_operand(each, number) for number in range(each.op_count)]
    first = operands[0] if operands else None
    out = first if form.writes and isinstance(first, str | Memory) else SCRATCH
    if _VECTOR_MOVE.fullmatch(form.name):
        return _vector_move(each, out, operands[1]), False
    if form.name.removeprefix("v") in ("pxor", "xorps") and operands[-1] == operands[-2]:
        return (Op("copy", out, 0), Op("copy", _upper(out), 0)), False
    if form.name in _LANES and _bits(each, 0) == 128 and isinstance(operands[1], str | Memory):
        return _LANES[form.name](out, operands[1]), False
    if form.name == "pshufd" and isinstance(operands[1], str):
        return _shuffle(out, operands[1], each.immediate8), False
    if form.name not in _EXACT:
        return _inexact(form, out, operands), False

    before: Ops = ()
    bits, shift = _bits(each, 0), 0
    for number, operand in enumerate(operands[:2]):
        if each.op_register(number) in _HIGH_BYTES:
            operands[number] = f"high{number}"
            before += (Op("shr", f"high{number}", operand, 8, 16),)
            shift = shift if number else 8
    if form.name in ("movzx", "movsx", "movsxd"):
        operands.append(_bits(each, 1))
    a, b, c = [*operands, None, None][:3]
    # A write of 8 or 16 bits leaves the rest of its register alone.
    partial = bits < 32 and form.writes and isinstance(out, str)
    ops = before + _EXACT[form.name](TEMPORARY if partial else out, a, b, c, bits)
    if partial:
        ops += (Op("insert", out, TEMPORARY, shift, bits),)
    return ops, form.name in ("adc", "sbb")


def _upper(operand: Out) -> Out:
    """The second 8 bytes of a vector register, or of 16 bytes in memory."""
    if isinstance(operand, str):
        return f"{operand}+"
    return operand._replace(offset=operand.offset + 8, size=8)


def _lower(operand: Out) -> Out:
    return operand if isinstance(operand, str) else operand._replace(size=8)


def _vector_move(each: iced.Instruction, out: Out, source: Operand) -> Ops:
    """Compilers copy structs, and pairs of pointers, through the vector registers."""
    bits = min(_bits(each, 0), _bits(each, 1))
    if bits > 128 or not isinstance(source, str | Memory):
        return Op("mix", out, source), Op("copy", _upper(out), out)
    if bits < 128 or _MNEMONICS[each.mnemonic].endswith("movq"):
        zeroed = (Op("copy", _upper(out), 0),) if _bits(each, 0) == 128 else ()
        return Op("copy", out, source, None, min(bits, 64)), *zeroed
    return Op("copy", _lower(out), _lower(source)), Op("copy", _upper(out), _upper(source))


def _each_half(kind: Kind) -> Callable[[Out, Out], Ops]:
    return lambda out, b: (
        Op(kind, out, out, _lower(b)),
        Op(kind, _upper(out), _upper(out), _upper(b)),
    )


def _interleave(out: Out, b: Out) -> Ops:
    """`punpckldq`"""
    upper = Op("shr", _upper(out), out, 32), Op("shr", SCRATCH, _lower(b), 32)
    return *upper, Op("insert", _upper(out), SCRATCH, 32, 32), Op("insert", out, _lower(b), 32, 32)


def _shuffle(out: Out, source: str, order: int) -> Ops:
    lanes = (order >> 2 * number & 3 for number in range(4))
    ops = [
        Op("shr", f"lane{n}", _upper(source) if lane & 2 else source, 32 * (lane & 1))
        for n, lane in enumerate(lanes)
    ]
    for half, low, high in ((out, "lane0", "lane1"), (_upper(out), "lane2", "lane3")):
        ops += [Op("copy", half, low, None, 32), Op("insert", half, high, 32, 32)]
    return (*ops, *(Op("copy", f"lane{number}") for number in range(4)))


# Compilers store neighbouring flags, and pairs of pointers, from one vector register.
_LANES: dict[str, Callable[[Out, Out], Ops]] = {
    "pand": _each_half("and"),
    "pandn": lambda out, b: (
        Op("xor", out, out, -1),
        Op("xor", _upper(out), _upper(out), -1),
        *_each_half("and")(out, b),
    ),
    "por": _each_half("or"),
    "punpckldq": _interleave,
    "punpcklqdq": lambda out, b: (Op("copy", _upper(out), _lower(b)),),
    "movhps": lambda out, b: (Op("copy", _upper(out), _lower(b)),),
}


def _inexact(form: _Form, out: Out, operands: list[Operand]) -> Ops:
    a, b, *more = [*(operands[number] for number in form.read), None, None]
    ops: Ops = (Op("mix", out, a, b),)
    if more and more[0] is not None:
        ops += (Op("mix", out, out, more[0]),)
    if isinstance(out, str) and out.startswith("zmm"):
        ops += (Op("mix", _upper(out), _upper(out), out),)
    if form.name == "xadd" and isinstance(operands[1], str):
        ops += (Op("copy", operands[1]),)
    return (*ops, *form.clobbered, *([Op("mix", FLAGS, out)] if form.sets_flags else ()))


_Translation = Callable[[Out, Operand, Operand, Operand, int], Ops]
"""From where the result goes, up to three operands, and their width."""


def _logical(kind: Kind) -> _Translation:
    return lambda out, a, b, c, bits: (
        Op("copy", out, 0) if kind == "xor" and a == b else Op(kind, out, a, b, bits),
        Op("compare", FLAGS, out, 0, bits),
    )


def _arithmetic(kind: Kind, constant: int | None = None) -> _Translation:
    return lambda out, a, b, c, bits: (
        Op(kind, out, a, b if constant is None else constant, bits),
        Op("result", FLAGS, out, None, bits),
    )


def _with_carry(kind: Kind) -> _Translation:
    return lambda out, a, b, c, bits: (
        Op("select", SCRATCH, 1, 0),
        Op("copy", out, 0) if kind == "sub" and a == b else Op(kind, out, a, b, bits),
        Op(kind, out, out, SCRATCH, bits),
        Op("result", FLAGS, out, None, bits),
    )


def _double_shift(kind: Kind, opposite: Kind) -> _Translation:
    return lambda out, a, b, c, bits: (
        Op(opposite, SCRATCH, b, bits - c if isinstance(c, int) else None, bits),
        Op(kind, out, a, c, bits),
        Op("or", out, out, SCRATCH, bits),
        Op("copy", FLAGS),
    )


def _bit_test(out: Out, a: Operand, b: Operand, c: Operand, bits: int) -> Ops:
    """The carry flag is the bit, as it is after `0 - bit`."""
    bit = Op("shr", SCRATCH, a, b, bits), Op("and", SCRATCH, SCRATCH, 1)
    return *bit, Op("compare", FLAGS, 0, SCRATCH)


def _exchange(out: Out, a: Operand, b: Operand, c: Operand, bits: int) -> Ops:
    assert isinstance(b, str | Memory)
    return (
        Op("copy", SCRATCH, a, None, bits),
        Op("copy", out, b, None, bits),
        Op("copy", b, SCRATCH),
    )


_EXACT: dict[str, _Translation] = {
    "mov": lambda out, a, b, c, bits: (Op("copy", out, b, None, bits),),
    "movzx": lambda out, a, b, c, bits: (Op("copy", out, b, None, c if isinstance(c, int) else 8),),
    "movsx": lambda out, a, b, c, bits: (Op("extend", out, b, c, bits),),
    "movsxd": lambda out, a, b, c, bits: (Op("extend", out, b, c, bits),),
    "lea": lambda out, a, b, c, bits: (Op("address", out, b, None, bits),),
    "cmov": lambda out, a, b, c, bits: (Op("select", out, b, a, bits),),
    "set": lambda out, a, b, c, bits: (Op("select", out, 1, 0),),
    "not": lambda out, a, b, c, bits: (Op("xor", out, a, -1, bits),),
    "cmp": lambda out, a, b, c, bits: (Op("compare", FLAGS, a, b, bits),),
    "test": lambda out, a, b, c, bits: (
        (Op("compare", FLAGS, a, 0, bits),)
        if a == b
        else (Op("and", SCRATCH, a, b, bits), Op("compare", FLAGS, SCRATCH, 0, bits))
    ),
    "sub": lambda out, a, b, c, bits: (
        Op("compare", FLAGS, a, b, bits),
        Op("copy", out, 0) if a == b else Op("sub", out, a, b, bits),
    ),
    "neg": lambda out, a, b, c, bits: (
        Op("compare", FLAGS, 0, a, bits),
        Op("sub", out, 0, a, bits),
    ),
    "shrd": _double_shift("shr", "shl"),
    "shld": _double_shift("shl", "shr"),
    "bt": _bit_test,
    "bts": lambda out, a, b, c, bits: (
        *_bit_test(out, a, b, c, bits),
        Op("shl", SCRATCH, 1, b, bits),
        Op("or", out, a, SCRATCH, bits),
    ),
    "btr": lambda out, a, b, c, bits: (
        *_bit_test(out, a, b, c, bits),
        Op("shl", SCRATCH, 1, b, bits),
        Op("xor", SCRATCH, SCRATCH, -1),
        Op("and", out, a, SCRATCH, bits),
    ),
    "push": lambda out, a, b, c, bits: (Op("copy", Memory(SP, -8, 8), a), Op("add", SP, SP, -8)),
    "pop": lambda out, a, b, c, bits: (Op("copy", out, Memory(SP, 0, 8)), Op("add", SP, SP, 8)),
    "xchg": _exchange,
    "and": _logical("and"),
    "or": _logical("or"),
    "xor": _logical("xor"),
    "add": _arithmetic("add"),
    "inc": _arithmetic("add", 1),
    "dec": _arithmetic("add", -1),
    "shl": _arithmetic("shl"),
    "shr": _arithmetic("shr"),
    "sar": _arithmetic("sar"),
    "adc": _with_carry("add"),
    "sbb": _with_carry("sub"),
}
_FIXED: dict[str, Ops] = {
    "cpuid": (
        Op("copy", TEMPORARY, "rax", None, 32),
        # RCX holds the subleaf, so it is written last.
        *(Op("cpuid", f"r{'abcd'[number]}x", TEMPORARY, number) for number in (0, 1, 3, 2)),
    ),
    "xgetbv": (Op("xcr0", "rax"), Op("copy", "rdx", 0)),
    "leave": (Op("add", SP, "rbp", 8), Op("copy", "rbp")),
    "cdqe": (Op("extend", "rax", "rax", 32),),
    "endbr64": (),
}


def _byte_table(values: dict[int, int]) -> np.ndarray:
    return np.array([values.get(byte, 0) for byte in range(256)], np.int8)


_IMMEDIATE_BYTES = _byte_table(
    dict.fromkeys(b"\x80\x83\xba\xc6\xf6", 1) | dict.fromkeys(b"\x81\xc7\xf7", 4)
)
_STORES = _byte_table(dict.fromkeys(b"\x88\x89\xc6\xc7\x86\x87\x00\x01\x08\x09\x20\x21\x30\x31", 1))
_TWO_BYTE_STORES = _byte_table(dict.fromkeys([*b"\x11\x13\x29\x7e\x7f\xd6\xb0\xb1\xab\xb3"], 1))
_TWO_BYTE_STORES[0x90:0xA0] = 1


def references(code: bytes, base: int, functions: Numbers) -> Iterator[References]:
    """Each byte that may be the last before a distance: an opcode, or a RIP-relative ModRM."""
    padded = bytes(3) + code + bytes(5)
    data = np.frombuffer(padded, np.uint8)
    distances = np.ndarray((len(padded) - 3,), "<i4", padded, strides=(1,))
    here, before = data[3:-5], data[2:-6]
    near = data[7:-1] + np.uint8(16) < 32  # the distance is within 256 MiB

    def found(mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        at = np.flatnonzero(mask)
        return at, base + at + 5 + distances[at + 4]

    jumps = (here == 0xE9) | (here & 0xF0 == 0x80) & (before == 0x0F)
    for use, mask in ((Use.CALL, here == 0xE8), (Use.JUMP, jumps)):
        at, target = found(mask & near)
        yield base + at, target, np.full(len(at), use)

    at, target = found((here & 0xC7 == 5) & near)
    opcode, escape, action = data[at + 2], data[at + 1], data[at + 3] >> 3
    two_bytes = (escape == 0x0F) | (data[at] == 0xC5)
    stores = np.where(two_bytes, _TWO_BYTE_STORES[opcode], _STORES[opcode]).astype(bool)
    stores |= (opcode & 0xFC == 0x80) & (action != 7)  # arithmetic with a constant, but not `cmp`
    uses = np.where(stores, Use.STORE, np.where(two_bytes, Use.WIDE_LOAD, Use.LOAD))
    uses[(opcode == 0x8D) & (escape & 0xFB == 0x48)] = Use.ADDRESS
    yield base + at, target + _IMMEDIATE_BYTES[opcode], uses

    at = np.flatnonzero((here == 0xEB) | (here & 0xF0 == 0x70))
    yield base + at, base + at + 2 + data[at + 4].view(np.int8), np.full(len(at), Use.SHORT_JUMP)


def image_offsets(code: bytes, base: int) -> References:
    """MSVC indexes an array as `[image base + scale * index + offset of the array]`."""
    data = np.frombuffer(code, np.uint8)
    at = np.flatnonzero((data[:-5] & 0xC7 == 0x84) & (data[5:] < 16))
    offsets = np.ndarray((max(len(code) - 3, 0),), "<u4", code, strides=(1,))[at + 2]
    return base + at, offsets.astype(np.int64), np.full(len(at), Use.ADDRESS)


def stub_slot(code: bytes, base: int) -> int | None:
    match = _STUB.match(code)
    return base + match.end() + int.from_bytes(match[1], "little", signed=True) if match else None
