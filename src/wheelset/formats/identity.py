"""Telling whether two builds of a binary behave alike."""

import hashlib
from pathlib import Path

from wheelset.formats.binaries import Binary, elf, elf_tables

_ALLOCATED, _SECTION_SYMBOL, _CHUNK = 2, 3, 1 << 20
_CODE = ("SHT_PROGBITS", "SHT_RELA", "SHT_RELR", "SHT_INIT_ARRAY", "SHT_FINI_ARRAY")


def identity(path: Path, binary: Binary) -> str | None:
    """A hash of what a binary does, without time stamps, build IDs, signatures and RPATH."""
    if binary.format == "pe":
        return _of_pe(path)
    if binary.format == "macho":
        return _of_macho(path, binary)
    digest = hashlib.sha256(repr(binary.needed).encode())
    with elf.opened(path) as image:
        sections = [s for s in image.elf.iter_sections() if s["sh_flags"] & _ALLOCATED]
        for section in sorted(sections, key=lambda section: section.name):
            start, size = section["sh_offset"], section["sh_size"]
            if section["sh_type"] == "SHT_NOBITS":
                digest.update(str(size).encode())
            elif section["sh_type"] in _CODE:
                for done in range(0, size, _CHUNK):
                    digest.update(image.bytes_at(start + done, min(size - done, _CHUNK)))
        symbols = (s for s in elf_tables.dynamic_symbols(image) if s.kind != _SECTION_SYMBOL)
        digest.update(repr([(s.name, s.defined and s.address) for s in symbols]).encode())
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


def _of_pe(path: Path) -> str | None:
    """CMake installs a DLL twice and strips only one copy, so symbols do not count either."""
    import lief

    image = lief.PE.parse(path)
    if image is None:
        return None
    data, kinds = bytearray(path.read_bytes()), lief.PE.DataDirectory.TYPES

    def blank(offset: int, size: int) -> None:
        data[offset : offset + size] = bytes(size)

    exports, debug = map(image.data_directory, (kinds.EXPORT_TABLE, kinds.DEBUG_DIR))
    if exports and exports.rva:
        blank(image.rva_to_offset(exports.rva) + 4, 4)  # the time of the link
    if debug and debug.rva:
        blank(image.rva_to_offset(debug.rva), debug.size)
        for entry in image.debug:
            blank(entry.pointerto_rawdata, entry.sizeof_data)  # the PDB's identity
    digest = hashlib.sha256(str(image.optional_header.addressof_entrypoint).encode())
    for section in image.sections:
        if not section.has_characteristic(lief.PE.Section.CHARACTERISTICS.MEM_DISCARDABLE):
            size = min(section.virtual_size, section.sizeof_raw_data)
            digest.update(f"{section.virtual_address} {section.virtual_size}".encode())
            digest.update(data[section.pointerto_raw_data :][:size])
    return digest.hexdigest()
