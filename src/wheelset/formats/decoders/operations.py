"""A small intermediate representation of machine code, enough to follow flags and pointers."""

import importlib
from collections.abc import Iterator
from typing import Literal, NamedTuple, Protocol, cast

from wheelset.formats.decoders.isa import Flow, Sets

SP, FLAGS, TEMPORARY = "sp", "flags", "temporary"


class Memory(NamedTuple):
    base: str | None
    scaled: str | None
    """The index register."""
    offset: int
    size: int


Operand = str | int | Memory | None
"""A register, a constant, a place in memory, or a value that is not modelled."""

Kind = Literal[
    "copy", "page", "literal", "address", "add", "and", "or", "shift", "not", "compare", "mix",
    "select", "condition", "chain", "cpuid", "query",
]  # fmt: skip


class Op(NamedTuple):
    """`out = kind(a, b)`. FLAGS holds the value that was last compared with zero.

    `page` is Arm's `adrp`, and `literal` its load of a constant at the address `a`. `shift` goes
    right, and `mix` is any other arithmetic. `select` gives `a` if the instruction's condition
    holds and else `b`; `condition` gives 1 or 0. `cpuid` gives register number `b` of leaf `a`, and
    `query` any other answer from the CPU about itself. `chain` is Arm's `ccmp`: a `select`
    between a comparison and the flags that stand in for it.
    """

    kind: Kind
    out: str | Memory
    a: Operand = None
    b: Operand = None


class Instruction(NamedTuple):
    address: int
    end: int
    flow: Flow
    """STOP is a return, and a trap is JUNK."""
    target: int | None
    sets: Sets
    ops: tuple[Op, ...]
    via: Operand = None
    """What a conditional branch tests, or where an indirect call or jump finds its target."""
    nonzero: bool | None = None
    """Whether its condition is "not zero" or "zero"; None for any other."""


class Convention(NamedTuple):
    """A calling convention."""

    arguments: tuple[str, ...]
    results: tuple[str, ...]
    saved: frozenset[str]
    return_address: int
    """How many bytes a call pushes."""


Use = Literal["call", "jump", "address", "access"]
Reference = tuple[int, int, Use]
"""An address inside an instruction, the address that it names, and what it does with it."""


class Lifter(Protocol):
    """What the `*_operations` module of each architecture provides."""

    QUERY: bytes
    """A regular expression that finds every instruction which asks the CPU about itself."""

    def convention(self, windows: bool) -> Convention: ...

    def lift(self, code: bytes, base: int, start: int) -> Iterator[Instruction]:
        """Decode from `start` to the end of `code`, which is loaded at `base`."""

    def references(self, code: bytes, base: int) -> Iterator[Reference]:
        """Quickly: what one function refers to outside itself. Some may be misread bytes."""

    def short_jumps(self, code: bytes, base: int, target: int) -> Iterator[int]:
        """Where `code` may jump to `target` in a form that `references` leaves out."""

    def stub_slot(self, code: bytes, base: int) -> int | None:
        """The pointer that a PLT entry or import thunk jumps through, if `code` starts with one."""


def load(arch: str) -> Lifter:
    return cast(Lifter, importlib.import_module(f"wheelset.formats.decoders.{arch}_operations"))
