"""Telling whether two builds of a binary behave alike."""

import hashlib
import struct
from pathlib import Path

from elftools.elf.elffile import ELFFile

from wheelset.formats.binaries import Binary

_ALLOCATED, _CHUNK = 2, 1 << 20
_CODE = ("SHT_PROGBITS", "SHT_RELA", "SHT_RELR", "SHT_INIT_ARRAY", "SHT_FINI_ARRAY")


def identity(path: Path, binary: Binary) -> str | None:
    """A hash of what a binary does, without time stamps, build IDs, signatures and RPATH."""
    if binary.format == "pe":
        return hashlib.sha256(_without_stamps(bytearray(path.read_bytes()))).hexdigest()
    if binary.format == "macho":
        return _of_macho(path, binary)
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
        digest.update(repr(dynamic_symbols(elf)).encode())
    return digest.hexdigest() if sections else None


def _of_macho(path: Path, binary: Binary) -> str:
    """delocate signs each copy of a library under its own file name, so their bytes differ."""
    from wheelset.formats.binaries import macho

    digest = hashlib.sha256(repr((binary.soname, binary.needed)).encode())
    for image in macho.parse(path):
        for section in image.sections:
            digest.update(f"{section.name!r} {section.size}".encode())
            digest.update(section.content if section.offset else b"")
        named = (each for each in image.symbols if not each.raw_type & macho.DEBUG_SYMBOL)
        digest.update(repr([(each.name, each.value) for each in named]).encode())
    return digest.hexdigest()


def dynamic_symbols(elf: ELFFile) -> list[tuple[bytes, int]]:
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
