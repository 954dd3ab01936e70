"""What each bit of the CPU's answers proves.

A `Proof` is a set of facts about the machine, as a bit mask: that the CPU has a feature, or that
the operating system saves a kind of register. An instruction needs both.
"""

import tomllib
from collections.abc import Iterable, Mapping, Set
from functools import cache, reduce
from operator import or_
from pathlib import Path

import msgspec

from wheelset.planning.catalogue.cpu import Feature

Proof = int

IMPOSSIBLE: Proof = -1
"""What cannot happen proves everything. No other proof has bit 0."""
OVERRIDDEN: Proof = -2
"""The user set an environment variable. That proves nothing, but where it takes the place of a
CPU test, the test's proof stands: `OVERRIDDEN & proof == proof`."""
ASKED: Proof = 2
"""No fact: it marks a value that depends on the CPU in some way."""

_STATES = {0x4: "the OS's support for AVX", 0xE0: "the OS's support for AVX-512"}
_STATES[0x60000] = "the OS's support for AMX"
_REGISTERS = ("eax", "ebx", "ecx", "edx")


def without_mark(proof: Proof) -> Proof:
    return proof & ~ASKED if proof > 0 else proof


class _Table(msgspec.Struct):
    features: dict[str, dict[str, Feature]]
    usual: dict[str, dict[str, list[str]]]


@cache
def _table() -> _Table:
    return msgspec.convert(tomllib.loads(Path(__file__).with_suffix(".toml").read_text()), _Table)


class Features:
    def __init__(
        self, arch: str, known: Mapping[str, Feature], wanted: Iterable[str], given: Set[str]
    ) -> None:
        """The file uses the features `wanted`, and the machine has `given`."""
        self._known, self._usual = _table().features[arch] | dict(known), _table().usual[arch]
        names = [*_STATES.values(), *wanted, *self._known]
        self._bits = {name: 4 << number for number, name in enumerate(dict.fromkeys(names))}
        self._given = reduce(or_, (self._usable(name) for name in given), 0)
        self.usually = cache(self._usually)

    def need(self, name: str) -> Proof:
        """What must be proven before an instruction of a feature."""
        return (self._bits[name] | self._state(name)) & ~self._given

    def names(self, proof: Proof) -> list[str]:
        """The facts of a proof, without those that others among them imply or come with."""
        held = [name for name, bit in self._bits.items() if proof & bit and "(" not in name]
        implied = reduce(or_, (self._implied(name) & ~self._bits[name] for name in held), 0)
        names = [name for name in held if not implied & self._bits[name]]
        return [name for name in names if name not in _STATES.values()] or names

    def cpuid(self, leaf: int, subleaf: object, register: int) -> dict[int, Proof]:
        """What each bit of the answer proves if it is set. `subleaf` may be unknown."""
        subleaf = subleaf if leaf in (7, 13) else 0
        return {
            feature.cpuid[3]: self._implied(name)
            for name, feature in self._known.items()
            if feature.cpuid and feature.cpuid[:3] == (leaf, subleaf, _REGISTERS[register])
        }

    def xcr0(self) -> dict[int, Proof]:
        """`xsetbv` refuses a part of AVX-512's or AMX's state, and AVX-512's without AVX's."""
        avx, avx512, amx = (self._bits[name] for name in _STATES.values())
        return {2: avx, **dict.fromkeys((5, 6, 7), avx | avx512), 17: amx, 18: amx}

    def hwcap(self, entry: int) -> dict[int, Proof]:
        found = ((name, feature.hwcap) for name, feature in self._known.items())
        return {at[1]: self._usable(name) for name, at in found if at and at[0] == entry}

    def system(self, question: object) -> Proof:
        """What a yes proves, from `IsProcessorFeaturePresent` or `sysctlbyname`."""
        asked = (name for name, f in self._known.items() if question in (f.windows, f.sysctl))
        return reduce(or_, map(self._usable, asked), 0) if question is not None else 0

    def _implied(self, name: str) -> Proof:
        enables = self._known[name].enables if name in self._known else ()
        return reduce(or_, map(self._implied, enables), self._bits.get(name, 0))

    def _state(self, name: str) -> Proof:
        state = self._known[name].state if name in self._known else 0
        return sum(self._bits[fact] for mask, fact in _STATES.items() if state & mask)

    def _usable(self, name: str) -> Proof:
        return self._implied(name) | self._state(name)

    def _usually(self, proof: Proof) -> Proof:
        """A proof, with what nearly every machine that satisfies it has too."""
        held = [name for name, bit in self._bits.items() if proof & bit]
        names = (other for name in held for other in (name, *self._usual.get(name, ())))
        more = reduce(or_, map(self._usable, names), proof)
        return proof if more == proof else self._usually(more)
