"""What a binary's machine code shows about how it was compiled."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import islice, pairwise
from pathlib import Path

from wheelset.formats import binaries
from wheelset.formats.binaries import Binary, Code
from wheelset.formats.decoders import explain, isa
from wheelset.planning.catalogue.cpu import Feature

_PROLOGUE = 8
_LONGEST_INSTRUCTION = 16
# At -O0, GCC and Clang give each function a frame, and first store its arguments there.
_MAKES_FRAME = {
    "x86_64": re.compile(r"mov rbp, ?rsp"),
    "aarch64": re.compile(r"(mov|add) x29, sp|sub sp, sp"),
}
_STORES_ARGUMENT = {
    "x86_64": re.compile(r"\[rbp ?-[^\]]+\], ?(rdi|edi|xmm0)\b"),
    "aarch64": re.compile(r"stu?r [xwds]0, \[(sp|x29)"),
}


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


def is_unoptimised(path: Path, binary: Binary, arch: str) -> bool:
    """Whether most functions that make a stack frame begin as they do at -O0."""
    decoder, with_frame, storing = isa.load(arch), 0, 0
    for _, address, content in _functions(path, binary, arch):
        steps = islice(decoder.steps(content, 0, 0, False), _PROLOGUE)
        starts = (content[step[0] : step[0] + _LONGEST_INSTRUCTION] for step in steps)
        prologue = "\n".join(decoder.describe(each, address)[0] for each in starts)
        if _MAKES_FRAME[arch].search(prologue):
            with_frame += 1
            storing += bool(_STORES_ARGUMENT[arch].search(prologue))
    return storing >= max(2, with_frame / 2)


def _functions(path: Path, binary: Binary, arch: str) -> Iterator[tuple[Code, int, bytes]]:
    """The address and the bytes of each function, up to the start of the next."""
    with path.open("rb") as file:
        for code in (each for each in binaries.code(path, binary) if each.arch == arch):
            for first, offset, size in code.sections:
                starts = [each for each in code.ordered_entries if first < each < first + size]
                file.seek(offset)
                for start, end in pairwise([first, *starts, first + size]):
                    yield code, start, file.read(end - start)
