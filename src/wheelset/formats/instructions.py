"""What a binary's machine code shows about how it was compiled."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise
from pathlib import Path

from wheelset.formats import binaries
from wheelset.formats.binaries import Binary, Code
from wheelset.formats.decoders import explain, isa
from wheelset.planning.catalogue.cpu import Feature

# Without optimisation, a function starts by storing its first argument in its stack frame.
_STORES_ARGUMENT = {
    "x86_64": re.compile(
        rb"(?:\xf3\x0f\x1e\xfa)?\x55\x48\x89\xe5\x53?(?:\x48\x83\xec.|\x48\x81\xec....)?"
        rb"\x48?\x89[\x7d\xbd]|\x48?\x89\x4c\x24\x08[\x56\x57]{0,2}\x48[\x81\x83]\xec",
        re.DOTALL,
    ),
    "aarch64": re.compile(rb"(?:...[\xd1\xa9\x91\xd5]){1,4}\xe0..[\xf9\xb9]", re.DOTALL),
}
_FUNCTIONS_SAMPLED = 500


def features_used(
    path: Path, binary: Binary, arch: str, known: Mapping[str, Feature]
) -> dict[str, set[str]]:
    """The functions that use each CPU feature. Those of a stripped binary all have the name ''."""
    found = defaultdict(set)
    for code, address, content in _functions(path, binary, arch):
        counts, is_all_code = isa.load(arch).sweep(content) or ((), False)
        if is_all_code:
            for feature in explain.feature_names(counts, known).values():
                found[feature].add(explain.symbol_at(code, address) or "")
    return dict(found)


def is_unoptimised(path: Path, code: Code) -> bool:
    """Whether most functions begin as they do at -O0."""
    entries = code.ordered_entries
    sample = entries[:: len(entries) // _FUNCTIONS_SAMPLED + 1]
    storing = 0
    with path.open("rb") as file:
        for address, offset, size in code.sections:
            for entry in (entry for entry in sample if 0 <= entry - address < size):
                file.seek(offset + entry - address)
                storing += bool(_STORES_ARGUMENT[code.arch].match(file.read(24)))
    # The start-up code that the linker adds is always optimised, and has up to ten functions.
    return storing > max(len(sample) - 10, 0) * 0.6


def _functions(path: Path, binary: Binary, arch: str) -> Iterator[tuple[Code, int, bytes]]:
    """The address and the bytes of each function, up to the start of the next."""
    with path.open("rb") as file:
        for code in (each for each in binaries.code(path, binary) if each.arch == arch):
            for first, offset, size in code.sections:
                starts = [each for each in code.ordered_entries if first < each < first + size]
                file.seek(offset)
                for start, end in pairwise([first, *starts, first + size]):
                    yield code, start, file.read(end - start)
