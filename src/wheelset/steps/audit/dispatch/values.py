"""What is known of the value in a register or a stack slot.

A *model* is one of the CPUs that a file is judged for. A set of models is a bit mask.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from operator import or_

from wheelset.formats.decoders.operations import Kind

Location = str | int
"""A register, or the offset of a stack slot."""

_WORD = (1 << 64) - 1


class Address(int):
    """A constant that is an address in the file."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Cpu:
    """A value that depends on the CPU's answers about itself."""

    bits: tuple[tuple[int, int], ...] = ()
    """For the bits whose meaning is known: the position, and the models that have it set."""
    complete: bool = False
    """Whether all other bits are zero."""
    inverted: bool = False
    """Whether it is the lack of a feature that makes it other than zero."""

    @property
    def nonzero(self) -> int | None:
        """The models on which it is not zero, if that is known."""
        return reduce(or_, (models for _, models in self.bits), 0) if self.complete else None


@dataclass(frozen=True, slots=True)
class Argument:
    """A value that the caller passed in these locations, or one that is computed from them."""

    locations: frozenset[Location]
    offset: int | None = None
    """What was added to it, if nothing else was done."""


@dataclass(frozen=True, slots=True)
class Stack:
    """An address, by its distance from the stack pointer on entry."""

    offset: int


@dataclass(frozen=True, slots=True)
class Case:
    """An entry of a jump table."""

    table: int
    index: "Value"


@dataclass(frozen=True, slots=True)
class Truth:
    """The 0 or 1 of a condition that does not come from the CPU."""

    of: "Value"


@dataclass(frozen=True, slots=True)
class Setting:
    """The result of `getenv`, or a test of it."""

    present: bool = True
    """Whether it is other than zero when the variable is set, rather than when it is not."""


@dataclass(frozen=True, slots=True)
class Number:
    """A value that is computed from constants alone, or a word in which constant bits were set."""


Value = int | str | Cpu | Argument | Stack | Case | Truth | Setting | Number | None
"""A constant, the address of an imported name, one of the above, or unknown."""

Decisions = frozenset[tuple[int, int]]
"""The branches on a `Cpu` value that every path to here took: each block and its successor."""

CPU, NUMBER = Cpu(), Number()


def boolean(models: int) -> Cpu:
    """One on these models, and zero on the others."""
    return Cpu(((0, models),), True, inverted=bool(models & 1))


def truth(value: Cpu, nonzero: bool | None) -> Cpu:
    """Whether a value is other than zero, or whether it is zero."""
    if nonzero is None:
        return CPU
    if (models := value.nonzero) is None:
        return Cpu(inverted=value.inverted == nonzero)
    return boolean(models if nonzero else ~models)


def plain(value: Value) -> Value:
    return value.of if isinstance(value, Truth) else value


def compute(kind: Kind, a: Value, b: Value) -> Value:
    if isinstance(a, Truth) or isinstance(b, Truth):
        answer = next((value for value in (a, b) if isinstance(value, Cpu)), None)
        if answer and kind in ("and", "or"):
            # `supported && other` is a guard, and `supported || other` is none.
            decides = truth(answer, True).inverted == (kind == "or")
            return Cpu(inverted=kind == "or") if decides else None
        a, b = plain(a), plain(b)
    if isinstance(a, Setting) and (kind, b) == ("compare", 0):
        return a
    if kind == "and" and a == b:  # `test` of a register with itself
        return a
    if kind == "not":
        if isinstance(a, Cpu):
            return Cpu(tuple((bit, ~models) for bit, models in a.bits), inverted=not a.inverted)
        b = 0
    if type(a) is int and type(b) is int:
        return a + b if kind == "add" else a | b if kind == "or" else NUMBER
    if kind in ("add", "and", "or") and (type(a) is int or isinstance(b, Cpu | Case)):
        a, b = b, a
    if isinstance(a, Cpu) and type(b) is int:
        return _with_constant(kind, a, b)
    if kind == "add":
        if isinstance(a, Case) or (isinstance(a, Cpu) and isinstance(b, Address | Cpu)):
            return a if isinstance(a, Case) else CPU
        if type(b) is int and isinstance(a, Address):
            return Address(a + b)
        if type(b) is int and isinstance(a, Stack):
            return Stack(a.offset + b)
        if type(b) is int and isinstance(a, Argument) and a.offset is not None:
            return Argument(a.locations, a.offset + b)
        return None  # a pointer and an index, either of which says nothing about features
    if kind == "or" and a is None and is_flag(b):
        return NUMBER  # `flags |= FEATURE`
    if kind == "and" and isinstance(a, Stack):
        return Stack(a.offset - 4096)  # realigned: a new frame, at an unknown distance
    return mixed(a, b)


def mixed(a: Value, b: Value) -> Value:
    """What is left of two values after any arithmetic."""
    if isinstance(a, Cpu) or isinstance(b, Cpu):
        return CPU
    if isinstance(a, Argument) or isinstance(b, Argument):
        parts = [value.locations for value in (a, b) if isinstance(value, Argument)]
        return Argument(parts[0] | parts[-1])
    return NUMBER if is_flag(a) and is_flag(b) else None


def _with_constant(kind: Kind, value: Cpu, constant: int) -> Cpu:
    constant &= _WORD
    if kind == "and":
        bits = tuple(pair for pair in value.bits if constant >> pair[0] & 1)
        return Cpu(bits, value.complete or len(bits) == constant.bit_count(), value.inverted)
    if kind == "shift":
        bits = tuple((bit - constant, models) for bit, models in value.bits if bit >= constant)
        return Cpu(bits, value.complete)
    if kind == "compare" and not constant:
        return value
    if kind == "compare" and value.complete and not constant & ~sum(1 << b for b, _ in value.bits):
        differing = (~models if constant >> bit & 1 else models for bit, models in value.bits)
        return boolean(reduce(or_, differing, 0))
    return Cpu(inverted=not value.inverted) if kind == "compare" else CPU


def merge(arriving: Sequence[tuple[Value, Decisions]]) -> Value:
    """The value where paths meet. Constants that a CPU test chose among depend on the CPU."""
    conditional = any(isinstance(value, Truth) for value, _ in arriving)
    arriving = [(plain(value), decisions) for value, decisions in arriving]
    values = {value for value, _ in arriving}
    if len(values) == 1 and NUMBER not in values:
        return values.pop()
    if any(isinstance(value, Cpu) for value in values):
        return CPU
    common = frozenset.intersection(*(decisions for _, decisions in arriving))
    for value in values:
        # Beside a condition, zero is `supported && other`. Beside anything else that is unknown,
        # it is more often a null pointer.
        signals = value == 0 if conditional else value != 0 or None not in values
        if is_flag(value) and len(values) > 1 and signals:
            own = frozenset.intersection(*(d for v, d in arriving if v == value))
            if own != common and (conditional or all(v is None or is_flag(v) for v in values)):
                return CPU
    if all(is_flag(value) for value in values):
        return NUMBER
    return reduce(mixed, values) if any(isinstance(v, Argument) for v in values) else None


def is_flag(value: Value) -> bool:
    """Whether a value is a constant that is no address."""
    return type(value) is int or value is NUMBER
