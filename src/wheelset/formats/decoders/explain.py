"""Naming the instruction at a place in a binary, and the function that it is in."""

from bisect import bisect_right
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path

from wheelset.formats import binaries
from wheelset.formats.binaries import Code
from wheelset.formats.decoders import isa
from wheelset.planning import catalogue
from wheelset.planning.catalogue.cpu import Feature
from wheelset.system.architectures import ARCHITECTURES

_LONGEST_INSTRUCTION = 16


@dataclass(frozen=True)
class Instruction:
    address: int
    symbol: str | None
    text: str
    features: tuple[str, ...]
    """What it needs beyond the baseline, by the catalogue's names."""


def instruction_at(path: Path, file_offset: int) -> Instruction | None:
    """The instruction that starts at an offset in a binary; None if no code is there."""
    binary = binaries.read(path)
    if binary:
        for code in binaries.code(path, binary):
            if code.arch in ARCHITECTURES:
                for section in code.sections:
                    if 0 <= file_offset - section.offset < section.size:
                        address = section.address + file_offset - section.offset
                        with path.open("rb") as file:
                            file.seek(file_offset)
                            content = file.read(_LONGEST_INSTRUCTION)
                        text, sets = isa.load(code.arch).describe(content, address)
                        known = next(
                            f for a, f in catalogue.builtin().features.items() if a == code.arch
                        )
                        features = tuple(feature_names(sets, known).values())
                        return Instruction(address, symbol_at(code, address), text, features)
    return None


def feature_names(sets: Iterable[str], features: Mapping[str, Feature]) -> dict[str, str]:
    """The feature that permits each instruction set. One outside the catalogue keeps its name."""
    known = {name: feature for feature, entry in features.items() for name in entry.decoder}
    names = (name for name in sets if name != isa.QUERY)
    return {name: known.get(name, name.removeprefix("FEAT_").lower()) for name in names}


def symbol_at(code: Code, address: int) -> str | None:
    """The name of the function that holds an address, if the binary kept it."""
    index = bisect_right(code.symbols, address, key=attrgetter("address"))
    if not index:
        return None
    start, size, name = code.symbols[index - 1]
    if size or address == start:
        return name if address < start + max(size, 1) else None
    later = bisect_right(code.ordered_entries, start)
    return name if later == bisect_right(code.ordered_entries, address) else None
