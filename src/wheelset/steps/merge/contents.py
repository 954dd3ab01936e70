"""What the merge must know about the inside of a binary."""

import hashlib
import re
import struct
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from elftools.elf.elffile import ELFFile

from wheelset.formats.binaries import Binary

_ALLOCATED, _CHUNK, _OVERLAP = 2, 1 << 20, 1 << 12
_CODE = ("SHT_PROGBITS", "SHT_RELA", "SHT_RELR", "SHT_INIT_ARRAY", "SHT_FINI_ARRAY")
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


def exports(path: Path, binary: Binary, symbols: Collection[str]) -> set[str]:
    """Those of `symbols` that a binary defines for others."""
    named = {each[:-1].decode() for each in _held(path, [f"{s}\0".encode() for s in symbols])}
    if not named:
        return named
    if binary.format == "elf":
        with path.open("rb") as file:
            table = _dynamic_symbols(ELFFile(file))
        return named & {name.decode(errors="replace") for name, address in table if address}
    import lief

    parsed = lief.parse(path)
    functions = parsed.exported_functions if isinstance(parsed, lief.Binary) else []
    return named & {str(each.name).removeprefix("_") for each in functions}


def identity(path: Path, binary: Binary) -> str | None:
    """A hash of what a binary does, without time stamps, build IDs, debug information and RPATH."""
    if binary.format == "pe":
        return hashlib.sha256(_without_stamps(bytearray(path.read_bytes()))).hexdigest()
    if binary.format != "elf":
        return None
    digest = hashlib.sha256(repr(binary.needed).encode())
    with path.open("rb") as file:
        elf = ELFFile(file)
        sections = [s for s in elf.iter_sections() if s["sh_flags"] & _ALLOCATED]
        for section in sorted(sections, key=lambda section: section.name):
            if section["sh_type"] == "SHT_NOBITS":
                digest.update(str(section["sh_size"]).encode())
            elif section["sh_type"] in _CODE:
                file.seek(section["sh_offset"])
                for left in range(section["sh_size"], 0, -_CHUNK):
                    digest.update(file.read(min(left, _CHUNK)))
        digest.update(repr(_dynamic_symbols(elf)).encode())
    return digest.hexdigest() if sections else None


def _dynamic_symbols(elf: ELFFile) -> list[tuple[bytes, int]]:
    """Each name with its address. pyelftools' own symbol objects take a hundred times as long."""
    table = next(elf.iter_sections("SHT_DYNSYM"), None)
    if table is None or elf.elfclass != 64:
        return []
    names = elf.get_section(table["sh_link"]).data()
    rows = struct.iter_unpack("<IBxHQQ", table.data())
    is_section = 3
    return [
        (names[at : names.index(0, at)], address if index else 0)
        for at, info, index, address, _ in rows
        if info & 0xF != is_section
    ]


def _without_stamps(data: bytearray) -> bytearray:
    """A 64-bit PE file without the time of its link, and what is derived from that."""

    def number(at: int) -> int:
        return int.from_bytes(data[at : at + 4], "little")

    def blank(at: int, size: int) -> None:
        data[at : at + size] = bytes(len(data[at : at + size]))

    header = number(0x3C)
    count, optional_size = struct.unpack_from("<H12xH", data, header + 6)
    table, directories = header + 24 + optional_size, header + 24 + 112
    sections = [struct.unpack_from("<12xIII", data, table + 40 * index) for index in range(count)]

    def offset(address: int) -> int | None:
        inside = (raw + address - at for at, size, raw in sections if 0 <= address - at < size)
        return next(inside, None)

    blank(header + 8, 4)
    blank(header + 24 + 64, 4)  # the checksum
    if exported := offset(number(directories)):
        blank(exported + 4, 4)
    if debug := offset(number(directories + 6 * 8)):
        for entry in range(debug, debug + min(number(directories + 6 * 8 + 4), 28 * 64), 28):
            blank(entry + 4, 4)
            blank(number(entry + 24), number(entry + 16))  # the PDB's identity
    return data
