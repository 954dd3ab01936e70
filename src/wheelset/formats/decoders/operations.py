"""A small intermediate representation of machine code, enough to follow flags and pointers."""

import importlib
from collections.abc import Iterator
from enum import IntEnum
from typing import Literal, NamedTuple, Protocol, cast

import numpy as np
from numpy.typing import NDArray

from wheelset.formats.decoders.isa import Flow, Sets

SP, FLAGS, TEMPORARY, SCRATCH = "sp", "flags", "temporary", "scratch"


class Memory(NamedTuple):
    base: str | None
    offset: int
    size: int
    scaled: str | None = None
    """The index register."""
    scale: int = 1


Operand = str | int | Memory | None
"""A register, a constant, a place in memory, or a value that is not modelled."""

Kind = Literal[
    "copy", "add", "sub", "and", "or", "xor", "shl", "shr", "sar", "extend", "insert",
    "mix", "address", "page", "compare", "result", "chain", "select", "cpuid", "xcr0", "query",
]  # fmt: skip

Condition = Literal["eq", "ne", "lo", "hs", "ls", "hi", "lt", "ge", "le", "gt", "mi", "pl"]
"""Arm's names. `lo`, `hs`, `ls` and `hi` are unsigned; `mi` and `pl` test the sign."""


class Op(NamedTuple):
    """`out = kind(a, b)`, computed in `bits` bits and extended with zeros.

    extend    `a`, sign-extended from `b` bits
    insert    `out`, with `bits` bits of `a` put in at position `b`
    mix       any arithmetic that is not modelled
    address   the address of the memory operand `a`; `page` is Arm's `adrp`
    compare   the flags of `a - b`; `result` has only the zero and sign flags of `a`
    chain     Arm's `ccmp`: the flags `a` if the instruction's condition holds, else NZCV = `b`
    select    `a` if the instruction's condition holds, else `b`
    cpuid     register number `b` of leaf `a`; `xcr0` is `xgetbv`, and `query` any other question
    """

    kind: Kind
    out: str | Memory
    a: Operand = None
    b: Operand = None
    bits: int = 64


class Instruction(NamedTuple):
    address: int
    end: int
    flow: Flow
    """STOP is a return, and a trap is JUNK."""
    target: int | None
    sets: Sets
    ops: tuple[Op, ...]
    via: Operand = None
    """Where an indirect call or jump finds its target, or the flags that a branch tests."""
    condition: Condition | None = None


class Convention(NamedTuple):
    """A calling convention."""

    arguments: tuple[str, ...]
    results: tuple[str, ...]
    saved: frozenset[str]
    frame_pointer: str
    return_address: int
    """How many bytes a call pushes."""


class Use(IntEnum):
    """What an instruction does with an address that it names."""

    CALL = 0
    JUMP = 1
    ADDRESS = 2
    LOAD = 3
    WIDE_LOAD = 4
    """Into a vector register, which holds two pointers."""
    STORE = 5
    SHORT_JUMP = 6
    DOUBTFUL = 7
    """On Arm, an `add` to a register whose page seems to have been overwritten."""


Numbers = NDArray[np.int64]
References = tuple[Numbers, Numbers, Numbers]
"""For each reference: an address inside the instruction, the address that it names, and its use."""


class Lifter(Protocol):
    """What the `*_operations` module of each architecture provides."""

    def convention(self, windows: bool) -> Convention: ...

    def lift(self, code: bytes, base: int, start: int) -> Iterator[Instruction]:
        """Decode from `start` to the end of `code`, which is loaded at `base`."""

    def references(self, code: bytes, base: int, functions: Numbers) -> Iterator[References]:
        """All that the code may refer to, without decoding it. Some are misread bytes.

        `functions` has the sorted addresses at which functions start.
        """

    def stub_slot(self, code: bytes, base: int) -> int | None:
        """The pointer that a PLT entry or import thunk jumps through, if `code` starts with one."""


def load(arch: str) -> Lifter:
    return cast(Lifter, importlib.import_module(f"wheelset.formats.decoders.{arch}_operations"))
