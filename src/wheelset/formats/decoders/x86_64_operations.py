"""Translating x86-64 into the operations of `operations.py`."""

import re
from collections.abc import Callable, Iterator
from functools import cache

import iced_x86 as iced
from iced_x86 import Decoder, OpAccess, OpKind, Register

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
from wheelset.formats.decoders.x86_64 import classify

QUERY = rb"\x0f\xa2"

_NAMES = {value: name.lower() for name, value in vars(Register).items() if name.isupper()}
_REGISTERS: dict[int, str | None] = {
    number: _NAMES[iced.RegisterExt.full_register(number)].replace("rsp", SP) for number in _NAMES
} | {Register.NONE: None}
_HIGH_BYTES = {Register.AH, Register.BH, Register.CH, Register.DH}
_MNEMONICS = {value: name.lower() for name, value in vars(iced.Mnemonic).items() if name.isupper()}
_READS = (OpAccess.READ, OpAccess.COND_READ, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE)
_WRITES = (OpAccess.WRITE, OpAccess.COND_WRITE, OpAccess.READ_WRITE, OpAccess.READ_COND_WRITE)
_BINARY: dict[str, Kind] = {"and": "and", "or": "or", "shr": "shift", "sar": "shift"}
_COPIES = re.compile(r"v?mov(?:[sz]x|sxd|[dq]|[au]p[sd]|dq[au]\d*)?")
_NONZERO = {iced.ConditionCode.NE: True, iced.ConditionCode.E: False}
_AFTER_BT = {iced.ConditionCode.B: True, iced.ConditionCode.AE: False}
_TRAPS = {iced.Mnemonic.INT3, iced.Mnemonic.UD1, iced.Mnemonic.UD2}
_size_of = cache(iced.MemorySizeExt.size)

# A 32-bit distance within 128 MiB, after the opcode of a call or jump, or a RIP-relative ModRM.
_DISTANCE = re.compile(
    rb"[\xe8\xe9\x05\x0d\x15\x1d\x25\x2d\x35\x3d\x0f](?:(?<=\x0f)[\x80-\x8f]|(?<!\x0f))"
    rb"(?=...[\x00-\x07\xf8-\xff])",
    re.DOTALL,
)
_IMMEDIATE_BYTES = {0x80: 1, 0x83: 1, 0xBA: 1, 0xC6: 1, 0xF6: 1, 0x81: 4, 0xC7: 4, 0xF7: 4}
_STUB = re.compile(rb"(?:\xf3\x0f\x1e\xfa)?[\xf2\x48]?\xff\x25(....)", re.DOTALL)

Translation = Callable[[iced.Instruction], tuple[Op, ...]]


def convention(windows: bool) -> Convention:
    saved = {SP, "rbx", "rbp", "r12", "r13", "r14", "r15"}
    if windows:
        return Convention(
            ("rcx", "rdx", "r8", "r9"), ("rax",), frozenset({*saved, "rsi", "rdi"}), 8
        )
    return Convention(("rdi", "rsi", "rdx", "rcx", "r8", "r9"), ("rax", "rdx"), frozenset(saved), 8)


def lift(code: bytes, base: int, start: int) -> Iterator[Instruction]:
    decoder = Decoder(64, code, ip=start)
    decoder.position = start - base
    conditions = _NONZERO
    for each in decoder:
        flow, sets = classify(kind := each.code)
        if flow is Flow.NEXT:
            if kind not in _translations:
                _translations[kind] = _translation(each)
            ops, nonzero = _translations[kind](each), conditions.get(each.condition_code)
            if each.rflags_modified:
                conditions = _AFTER_BT if each.mnemonic == iced.Mnemonic.BT else _NONZERO
            yield Instruction(each.ip, each.next_ip, flow, None, sets, ops, None, nonzero)
            continue
        if each.mnemonic in _TRAPS:
            flow = Flow.JUNK
        target = each.near_branch_target or None
        via: Operand = None
        if flow is Flow.BRANCH:
            via = FLAGS
        elif target is None and flow in (Flow.CALL, Flow.SWITCH) and each.op_count:
            via = _operand(each, 0)
        nonzero = conditions.get(each.condition_code)
        yield Instruction(each.ip, each.next_ip, flow, target, sets, (), via, nonzero)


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
        return Memory(base, _REGISTERS[each.memory_index], offset, size)
    if OpKind.IMMEDIATE8 <= kind <= OpKind.IMMEDIATE32TO64:
        return _signed(each.immediate(number))
    return None


_translations: dict[int, Translation] = {}


def _translation(sample: iced.Instruction) -> Translation:
    """How to translate every instruction that has the form of `sample`."""
    name = _MNEMONICS[sample.mnemonic]
    if fixed := _FIXED.get(name):
        return lambda each: fixed
    if name == "push":
        top = Memory(SP, None, -8, 8)
        return lambda each: (Op("copy", top, _operand(each, 0)), Op("add", SP, SP, -8))
    info = iced.InstructionInfoFactory().info(sample)
    accesses = [info.op_access(number) for number in range(sample.op_count)]
    read = [number for number, access in enumerate(accesses) if access in _READS][:2]
    writes, sets_flags = bool(accesses) and accesses[0] in _WRITES, sample.rflags_modified
    if name in ("xor", "pxor", "xorps", "sub"):  # on one register twice, iced sees no read
        read = [0, 1]
    special = _special(name, sample.op_code().operand_size == 64)

    def translate(each: iced.Instruction) -> tuple[Op, ...]:
        operands = [_operand(each, number) for number in range(len(accesses))]
        out = operands[0] if writes and not isinstance(operands[0], int) else None
        a, b = [*operands, None, None][:2]
        ops = special(each, out or FLAGS, a, b) if special else None
        if ops is None:
            sources = [operands[number] for number in read] + [0, 0] * bool(read) + [None, None]
            ops = (Op("mix", out or FLAGS, sources[0], sources[1]),) if out or sets_flags else ()
        return (*ops, Op("copy", FLAGS, out)) if out and sets_flags else ops

    return translate


_Special = Callable[[iced.Instruction, str | Memory, Operand, Operand], tuple[Op, ...] | None]


def _special(name: str, wide: bool) -> _Special | None:
    """The translation of an instruction that is modelled exactly."""
    if _COPIES.fullmatch(name):
        return lambda each, out, a, b: (
            Op("shift", out, b, 8) if each.op1_register in _HIGH_BYTES else Op("copy", out, b),
        )
    if name in _BINARY or name in ("test", "cmp"):
        kind: Kind = _BINARY.get(name) or ("and" if name == "test" else "compare")
        return lambda each, out, a, b: (
            (Op(kind, out, a, b),)
            if each.op0_register not in _HIGH_BYTES
            else (Op(kind, out, a, b << 8),)
            if name == "test" and isinstance(b, int)
            else None
        )
    if name.startswith("cmov"):
        return lambda each, out, a, b: (Op("select", out, b, a),)
    if name.startswith("set"):
        return lambda each, out, a, b: (Op("condition", out),)
    if name in ("xor", "pxor", "xorps"):
        return lambda each, out, a, b: (Op("copy", out, 0),) if a == b else None
    if name == "add" and wide:
        return lambda each, out, a, b: (Op("add", out, a, b),)
    if name == "sub" and wide:
        return lambda each, out, a, b: (
            (Op("add", out, a, -b),) if isinstance(b, int) else (Op("add", out, a, None),)
        )
    if name == "lea" and not wide:
        return lambda each, out, a, b: (
            (Op("mix", out, b.base or 0, b.scaled or 0),) if isinstance(b, Memory) else None
        )
    return _SPECIAL.get(name)


_SPECIAL: dict[str, _Special] = {
    "lea": lambda each, out, a, b: (Op("address", out, b),),
    "not": lambda each, out, a, b: (Op("not", out, a),),
    "bt": lambda each, out, a, b: (Op("and", out, a, 1 << b),) if isinstance(b, int) else None,
    "pop": lambda each, out, a, b: (Op("copy", out, Memory(SP, None, 0, 8)), Op("add", SP, SP, 8)),
    "sbb": lambda each, out, a, b: (Op("mix", out, FLAGS, 0 if a == b else a),),
    "adc": lambda each, out, a, b: (Op("mix", out, FLAGS, a),),
    "xchg": lambda each, out, a, b: (
        (Op("copy", TEMPORARY, a), Op("copy", out, b), Op("copy", b, TEMPORARY))
        if isinstance(b, str | Memory)
        else None
    ),
}
_FIXED = {
    "cpuid": (
        Op("copy", TEMPORARY, "rax"),
        *(
            Op("cpuid", f"r{name}x", TEMPORARY, number)
            for name, number in zip("abdc", (0, 1, 3, 2), strict=True)
        ),
    ),
    "xgetbv": (Op("query", "rax"), Op("query", "rdx")),
    "leave": (Op("add", SP, "rbp", 8), Op("copy", "rbp")),
    "endbr64": (Op("copy", TEMPORARY),),
    **dict.fromkeys(("mul", "div", "idiv", "rdtsc"), (Op("copy", "rax"), Op("copy", "rdx"))),
}


def references(code: bytes, base: int) -> Iterator[Reference]:
    """Decoding everything would be several times slower than this search for distances."""
    size, number = len(code), int.from_bytes
    for match in _DISTANCE.finditer(code):
        start, at = match.span()
        target = at + 4 + number(code[at : at + 4], "little", signed=True)
        first = code[start]
        if first == 0xE8:
            yield base + start, base + target, "call"
        elif first != 0xE9 and first != 0x0F and code[start - 1] == 0x8D:
            if code[start - 2] & 0xFB == 0x48:
                yield base + start, base + target, "address"
        elif 0 <= target < size:
            continue
        elif first == 0xE9 or first == 0x0F:
            yield base + start, base + target, "jump"
        else:
            yield base + start, base + target + _IMMEDIATE_BYTES.get(code[start - 1], 0), "access"


def short_jumps(code: bytes, base: int, target: int) -> Iterator[int]:
    for match in re.finditer(rb"[\xeb\x70-\x7f](?=(.))", code, re.DOTALL):
        if base + match.start() + 2 + int.from_bytes(match[1], signed=True) == target:
            yield base + match.start()


def stub_slot(code: bytes, base: int) -> int | None:
    match = _STUB.match(code)
    return base + match.end() + int.from_bytes(match[1], "little", signed=True) if match else None
