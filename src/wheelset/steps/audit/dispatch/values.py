"""What is known of the value in a register or in memory, and what testing it proves."""

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import product
from typing import NamedTuple

from wheelset.formats.decoders.operations import Condition, Kind
from wheelset.steps.audit.dispatch.features import ASKED, IMPOSSIBLE, Proof

_MAX_CASES = 16
_MAX_SENTINELS = 2
"""How many constants, such as -1 for "not asked yet", are kept apart from a word of flags."""
_MAX_SPELT_OUT = 3


@dataclass(frozen=True, slots=True)
class Address:
    """An address in the file. One that is not `whole` is the page that Arm's `adrp` gives."""

    at: int
    whole: bool = True


@dataclass(frozen=True, slots=True)
class Stack:
    """An address, by its distance from the stack pointer on entry."""

    offset: int


@dataclass(frozen=True, slots=True)
class Bits:
    """For each of 64 bits, what is proven if the bit is one, and what if it is zero."""

    one: tuple[Proof, ...]
    zero: tuple[Proof, ...]
    asked: bool
    """Whether it depends on the CPU, even if no bit proves anything."""


Single = int | Address | str | Bits | None


@dataclass(frozen=True, slots=True)
class Cases:
    """One of several values, each with what is proven if the value is that one."""

    items: tuple[tuple[Single, Proof], ...]


Value = Single | Cases | Stack
"""An `int` is unsigned, a `str` is the address of an imported name, and None is unknown."""

FOREIGN = "a result of Python's C API"
"""Unknown, but no answer of the CPU."""
VAGUE = Bits((0,) * 64, (0,) * 64, True)
"""An answer of the CPU whose meaning is not known."""
NOT_NULL = Address(0, whole=False)
"""A pointer to something outside the file."""
_UNKNOWN = Bits(VAGUE.one, VAGUE.zero, False)


def answer(proofs: Mapping[int, Proof], width: int, always: Iterable[int] = ()) -> Bits:
    """A word of feature bits. Every CPU has the bits in `always`."""
    one = tuple(proofs.get(bit, 0) if bit < width else IMPOSSIBLE for bit in range(64))
    return Bits(one, tuple(IMPOSSIBLE if bit in always else 0 for bit in range(64)), True)


def cases_of(value: Value) -> tuple[tuple[Single, Proof], ...]:
    if isinstance(value, Cases):
        return value.items
    return ((None if isinstance(value, Stack) else value, 0),)


def is_answer(value: Value) -> bool:
    """Whether a value depends on the CPU."""
    if type(value) is Cases:
        return any(proof or (type(each) is Bits and each.asked) for each, proof in value.items)
    return type(value) is Bits and value.asked


def is_only_answer(value: Value) -> bool:
    """Whether a value proves something, and on no path is simply unknown or a pointer."""
    if not is_answer(value) or not all(isinstance(each, int | Bits) for each, _ in cases_of(value)):
        return False
    return any(proof > ASKED for proof in (*bits_of(value).one, *bits_of(value).zero))


def proves(value: Value) -> bool:
    """Whether some bit of a word of flags has a proof of its own."""
    words = (each for each, _ in cases_of(value) if isinstance(each, Bits))
    return any(len({p | ASKED for p in word.one if p >= 0}) > 1 for word in words)


def addresses(value: Value) -> Iterator[tuple[int, Proof]]:
    for each, proof in cases_of(value):
        if isinstance(each, Address) and each.whole:
            yield each.at, proof


def one_of(cases: Iterable[tuple[Single, Proof]]) -> Value:
    """The value that may be any of these. Too many constants become one `Bits`."""
    exact: dict[Single, Proof] = {}
    others: list[tuple[Single, Proof]] = []
    for value, proof in cases:
        if proof == IMPOSSIBLE:
            continue
        if isinstance(value, int | Address | str):
            exact[value] = exact.get(value, IMPOSSIBLE) & proof
        else:
            others.append((value, proof))
    if len(exact) > (_MAX_SENTINELS if any(type(v) is Bits for v, _ in others) else _MAX_CASES):
        others += [(value, exact.pop(value)) for value in list(exact) if isinstance(value, int)]
    if others:
        common = reduce(operator.and_, (proof for _, proof in others))
        if len(others) == 1 or all(value is None for value, _ in others):
            exact[others[0][0]] = common
        else:
            exact[reduce(_either, (bits_of(value, proof) for value, proof in others))] = common
    if None in exact and not any(proof or type(v) is Address for v, proof in exact.items()):
        return None
    if len(exact) == 1 and not any(exact.values()):
        return next(iter(exact))
    return Cases(tuple(exact.items())) if exact else None


def join(a: Value, proof_a: Proof, b: Value, proof_b: Proof) -> Value:
    """The value where two paths meet, each of which has proven something that the other has not."""
    if a == b:
        return a
    tagged = [(value, proof | proof_a) for value, proof in cases_of(a)]
    return one_of(tagged + [(value, proof | proof_b) for value, proof in cases_of(b)])


def bits_of(value: Value, proof: Proof = 0) -> Bits:
    if isinstance(value, Cases):
        return reduce(_either, (bits_of(each, proof | own) for each, own in value.items))
    if isinstance(value, int):
        return _constant_bits(value, proof)
    value = value if isinstance(value, Bits) else _UNKNOWN
    if not proof:
        return value
    return Bits(tuple([p | proof for p in value.one]), tuple([p | proof for p in value.zero]), True)


@lru_cache(4096)
def _constant_bits(value: int, proof: Proof) -> Bits:
    one = tuple(proof if value >> bit & 1 else IMPOSSIBLE for bit in range(64))
    zero = tuple(IMPOSSIBLE if value >> bit & 1 else proof for bit in range(64))
    return Bits(one, zero, bool(proof))


def _each(action: Callable[[int, int], int], a: Iterable[int], b: Iterable[int]) -> tuple[int, ...]:
    return tuple(map(action, a, b))


def _either(a: Bits, b: Bits) -> Bits:
    one, zero = _each(operator.and_, a.one, b.one), _each(operator.and_, a.zero, b.zero)
    return Bits(one, zero, a.asked or b.asked)


def _signed(value: int, bits: int) -> int:
    value &= (1 << bits) - 1
    return value - (value >> bits - 1 << bits)


def truncate(value: Value, bits: int) -> Value:
    """The low bits. A value that fits stays the same object, which `State.narrow` relies on."""
    if value is None or bits >= 64 or value is FOREIGN:
        return value
    if isinstance(value, int):
        return value & (1 << bits) - 1
    if isinstance(value, Bits):
        if value.one[bits:].count(IMPOSSIBLE) == (rest := 64 - bits):
            return value
        one, zero = value.one[:bits] + (IMPOSSIBLE,) * rest, value.zero[:bits] + (0,) * rest
        return Bits(one, zero, value.asked)
    if not isinstance(value, Cases):
        return None
    cut = one_of((cases_of(truncate(each, bits))[0][0], proof) for each, proof in value.items)
    return value if cut == value else cut


def compute(kind: Kind, a: Value, b: Value, bits: int) -> Value:
    if type(a) is int and type(b) is int:
        return _constants(kind, a, b, bits) & (1 << bits) - 1
    if isinstance(a, Stack) and isinstance(b, int) and kind in ("add", "sub", "and"):
        # A stack pointer that is realigned starts a new frame, at an unknown distance.
        distance = {"add": _signed(b, 64), "sub": -_signed(b, 64), "and": -4096}[kind]
        return Stack(a.offset + distance)
    if a is FOREIGN and isinstance(b, int):
        return FOREIGN
    pairs = [(x, y, p | q) for x, p in cases_of(a) for y, q in cases_of(b)]
    if len(pairs) > 4 * _MAX_CASES:
        pairs = [(bits_of(a), bits_of(b), 0)]
    results = []
    for x, y, proof in pairs:
        if (result := _singles(kind, x, y, bits)) is VAGUE:
            spelt = product(spelt_out(x, bits), spelt_out(y, bits))
            results += [(_singles(kind, m, n, bits), proof | p | q) for (m, p), (n, q) in spelt]
        else:
            results.append((result, proof))
    return one_of(results)


def _unsettled(value: Bits) -> list[int]:
    pairs = enumerate(zip(value.one, value.zero, strict=True))
    return [bit for bit, (one, zero) in pairs if one != IMPOSSIBLE and zero != IMPOSSIBLE]


def _settled_ones(value: Bits) -> int:
    return sum(1 << bit for bit, zero in enumerate(value.zero) if zero == IMPOSSIBLE)


def spelt_out(whole: Single, bits: int) -> list[tuple[Single, Proof]]:
    """A word with few unsettled bits among the low ones, as the constants that those may be."""
    value = truncate(whole, bits)
    if not isinstance(value, Bits) or len(unsettled := _unsettled(value)) > _MAX_SPELT_OUT:
        return [(whole, 0)]
    cases = [(_settled_ones(value), ASKED if value.asked else 0)]
    for bit in unsettled:
        sides = (0, value.zero[bit]), (1 << bit, value.one[bit])
        cases = [(each | set_, p | q) for each, p in cases for set_, q in sides]
    return [*cases]


def _constants(kind: Kind, a: int, b: int, bits: int) -> int:
    if kind == "extend":
        return _signed(a, b)
    count, low = b % (64 if bits > 32 else 32), a & (1 << bits) - 1
    if kind == "shl":
        return a << count
    if kind in ("shr", "sar"):
        return (low if kind == "shr" else _signed(a, bits)) >> count
    result: int = getattr(operator, kind if kind not in ("and", "or") else f"{kind}_")(a, b)
    return result


def _singles(kind: Kind, a: Single, b: Single, bits: int) -> Single:
    if isinstance(a, int) and isinstance(b, int):
        return _constants(kind, a, b, bits) & (1 << bits) - 1
    if kind in ("add", "and") and isinstance(a, int):
        a, b = b, a
    if isinstance(a, Address) and isinstance(b, int) and kind in ("add", "sub") and bits == 64:
        return Address(a.at + _signed(b if kind == "add" else -b, 64))
    if kind == "and" and b == 0:
        return 0
    if not isinstance(a, Bits) and not isinstance(b, Bits):
        return None
    result = _bitwise(kind, bits_of(a), b, bits)
    if result is None:
        return VAGUE if is_answer(a) or is_answer(b) else None
    cut = truncate(result, bits)
    assert isinstance(cut, Bits)
    return cut if _unsettled(cut) else _settled_ones(cut)


def _bitwise(kind: Kind, a: Bits, operand: Single, bits: int) -> Bits | None:
    if isinstance(operand, int) and kind in ("shl", "shr", "sar", "extend"):
        return _moved(kind, a, operand, bits)
    b = bits_of(operand)
    asked, both, either = a.asked or b.asked, operator.or_, operator.and_
    if kind == "add" and all(IMPOSSIBLE in pair for pair in zip(a.one[:bits], b.one, strict=False)):
        kind = "or"
    if kind == "and":
        return Bits(_each(both, a.one, b.one), _each(either, a.zero, b.zero), asked)
    if kind == "or":
        return Bits(_each(either, a.one, b.one), _each(both, a.zero, b.zero), asked)
    if kind == "xor":
        one = _each(either, _each(both, a.one, b.zero), _each(both, a.zero, b.one))
        return Bits(
            one, _each(either, _each(both, a.one, b.one), _each(both, a.zero, b.zero)), asked
        )
    return None


def _moved(kind: Kind, value: Bits, count: int, bits: int) -> Bits:
    if kind != "extend":
        count %= 64 if bits > 32 else 32

    def moved(proofs: tuple[Proof, ...], if_zero: Proof) -> tuple[Proof, ...]:
        low = proofs[:bits]
        if kind == "shl":
            return ((if_zero,) * count + proofs)[:64]
        if kind == "extend":
            return (proofs[:count] + proofs[count - 1 : count] * 64)[:64]
        above = low[-1:] if kind == "sar" else (if_zero,)
        return (low[count:] + above * 64)[:64]

    return Bits(moved(value.one, IMPOSSIBLE), moved(value.zero, 0), value.asked)


def insert(old: Value, piece: Value, position: int, bits: int) -> Value:
    """`old`, with `bits` bits of it replaced."""
    if old is None:
        if not is_answer(piece):
            return None
        old = _UNKNOWN
    kept = compute("and", old, ~((1 << bits) - 1 << position) & (1 << 64) - 1, 64)
    piece = truncate(_UNKNOWN if piece is None and is_answer(old) else piece, bits)
    return compute("or", kept, compute("shl", piece, position, 64), 64)


class Comparison(NamedTuple):
    """The flags of `a - b`, or with `nzcv` four fixed flags."""

    a: Value
    b: Value
    bits: int
    signs_only: bool = False
    """Whether only the zero and sign flags are known."""
    nzcv: int | None = None
    proof: Proof = 0
    """What is proven if the flags are these, and not another of the `Flags`."""


Flags = tuple[Comparison, ...]
Outcome = tuple[Proof, Proof]
"""What is proven if a condition holds, and what if it does not."""

_OPPOSITES = {"ne": "eq", "hs": "lo", "hi": "ls", "ge": "lt", "gt": "le", "pl": "mi"}


def outcome(flags: Flags, condition: Condition | None) -> Outcome:
    holds = fails = IMPOSSIBLE
    for each in flags:
        cases = cases_of(each.a)
        if condition not in ("eq", "ne"):
            cases = tuple((a, p | q) for case, p in cases for a, q in spelt_out(case, each.bits))
        for a, p in cases:
            for b, q in cases_of(each.b):
                if_so, if_not = compare(each, a, b, condition)
                holds &= if_so | p | q | each.proof
                fails &= if_not | p | q | each.proof
    return holds, fails


def narrowed(flags: Comparison, condition: Condition | None, side: int) -> Value:
    """The value that was compared, where the condition holds (side 0) or does not (side 1)."""
    a, b = flags.a, flags.b
    if isinstance(a, Bits) and a is not VAGUE and isinstance(b, int):
        return truncate(b, flags.bits) if condition == ("eq", "ne")[side] else a
    if not isinstance(a, Cases):
        return a
    possible = [
        case
        for case in a.items
        if outcome((flags._replace(a=case[0]),), condition)[side] != IMPOSSIBLE
    ]
    return one_of(possible) if len(possible) < len(a.items) else a


def fresh(value: Value) -> Value:
    """An equal value that `State.narrow` does not take for a copy."""
    if type(value) is Bits and value is not VAGUE:
        return Bits(value.one, value.zero, value.asked)
    return Cases(value.items) if type(value) is Cases else value


def compare(flags: Comparison, a: Single, b: Single, condition: str | None) -> Outcome:
    if condition in _OPPOSITES:
        return compare(flags, a, b, _OPPOSITES[condition])[::-1]
    unknown = (ASKED, ASKED) if is_answer(a) or is_answer(b) else (0, 0)
    if condition is None or (flags.signs_only and condition not in ("eq", "mi")):
        return unknown
    if isinstance(a, Address) and b == 0 and condition == "eq":
        return IMPOSSIBLE, 0
    if isinstance(a, int) and isinstance(b, int):
        return (0, IMPOSSIBLE) if _holds(flags, a, b, condition) else (IMPOSSIBLE, 0)
    if isinstance(a, int) and isinstance(b, Bits) and condition in ("eq", "lo", "ls"):
        return compare(flags, b, a, {"eq": "eq", "lo": "hi", "ls": "hs"}[condition])
    if isinstance(a, Bits) and isinstance(b, int):
        if_so, if_not = _bits_against(a, b & (1 << flags.bits) - 1, flags.bits, condition)
        return if_so | unknown[0], if_not | unknown[1]
    return unknown


def _holds(flags: Comparison, a: int, b: int, condition: str) -> bool:
    bits, mask = flags.bits, (1 << flags.bits) - 1
    zero, below = not (a - b) & mask, a & mask < b & mask
    negative, less = _signed(a - b, bits) < 0, _signed(a, bits) < _signed(b, bits)
    if flags.nzcv is not None:
        negative, zero, below = bool(flags.nzcv & 8), bool(flags.nzcv & 4), not flags.nzcv & 2
        less = negative != bool(flags.nzcv & 1)
    results = {"eq": zero, "lo": below, "ls": below or zero, "lt": less, "le": less or zero}
    return results.get(condition, negative)


def _bits_against(value: Bits, constant: int, bits: int, condition: str) -> Outcome:
    one, zero = value.one[:bits], value.zero[:bits]
    if condition == "eq":
        same = (one[bit] if constant >> bit & 1 else zero[bit] for bit in range(bits))
        other = (zero[bit] if constant >> bit & 1 else one[bit] for bit in range(bits))
        return reduce(operator.or_, same), reduce(operator.and_, other)
    limit = constant + (condition in ("ls", "le"))  # the condition is now `value < limit`
    if condition in ("mi", "lt", "le") and limit in (0, 1 << bits):
        return one[-1], zero[-1]
    if condition == "mi" or not 0 < limit < 1 << bits - (condition in ("lt", "le")):
        return 0, 0
    below = reduce(operator.or_, zero[(limit - 1).bit_length() :], 0)
    if condition in ("lt", "le"):
        below &= one[-1]
    return below, reduce(operator.and_, one[limit.bit_length() - 1 :])
