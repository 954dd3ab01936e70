"""What the merge must know about the inside of a binary."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from wheelset.formats.binaries import Binary

_CHUNK, _OVERLAP = 1 << 20, 1 << 12
_LOCATES = (b"dladdr\0", b"dladdr1\0", b"dlinfo\0", b"GetModuleFileName", b"/proc/self/maps")
_OPENS = {"elf": (b"\0dlopen\0",), "macho": (b"_dlopen\0",), "pe": (b"LoadLibrary",)}
_LIBRARY_SUFFIX = re.compile(rb"\.(?:so(?:\.\d+)*|dylib|dll|DLL)\0")
_STEM = re.compile(rb"[\w.+-]*$")


@dataclass(frozen=True)
class Habits:
    """What a binary may do at run time that moving it, or another one, could upset."""

    locates_itself: bool
    opens_libraries: bool
    named: frozenset[str]
    """The file names of libraries in its strings, other than those that it links to."""


def habits(path: Path, binary: Binary) -> Habits:
    found = _held(path, (*_OPENS[binary.format], *_LOCATES))
    opens = not found.isdisjoint(_OPENS[binary.format])
    names: Counter[str] = Counter()
    for data, repeated in _blocks(path) if opens else ():
        for suffix in _LIBRARY_SUFFIX.finditer(data):
            stem = _STEM.search(data[max(suffix.start() - 100, 0) : suffix.start()])
            if stem and stem[0] and suffix.end() > repeated:
                names[(stem[0] + suffix[0][:-1]).decode()] += 1
    names -= Counter(each.rpartition("/")[2] for each in (*binary.needed, binary.soname or ""))
    return Habits(not found.isdisjoint(_LOCATES), opens, frozenset(names) - {path.name})


def _blocks(path: Path) -> Iterator[tuple[bytes, int]]:
    """A file in overlapping blocks, each with the number of bytes that the one before had too."""
    with path.open("rb") as file:
        tail = b""
        while block := file.read(_CHUNK):
            yield tail + block, len(tail)
            tail = block[-_OVERLAP:]


def _held(path: Path, strings: Collection[bytes]) -> set[bytes]:
    return {each for data, _ in _blocks(path) for each in strings if each in data}
