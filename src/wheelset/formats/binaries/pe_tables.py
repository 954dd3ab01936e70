"""The imports, exports and relocations of a PE file. Addresses are relative to its base."""

import struct
from pathlib import Path

import lief

from wheelset.formats.binaries import pe
from wheelset.formats.binaries.model import Interface, Linkage, Section

_DIR64 = lief.PE.RelocationEntry.BASE_TYPES.DIR64
_CHAINED = 0x20


def _exports(image: lief.PE.Binary) -> dict[str, int]:
    table = image.get_export()
    return {str(e.name or f"#{e.ordinal}"): e.address for e in table.entries} if table else {}


def interface(path: Path) -> Interface:
    image = pe.parse(path)
    imports = [entry.name for library in image.imports for entry in library.entries]
    imports += [entry.name for library in image.delay_imports for entry in library.entries]
    header = image.optional_header
    return Interface(
        imports=frozenset(map(str, imports)),
        exports=frozenset(_exports(image)),
        linker=(header.major_linker_version, header.minor_linker_version),
    )


def linkage(path: Path, arch: str) -> Linkage:
    image = pe.parse(path, relocations=True)
    base, tls = image.optional_header.imagebase, image.tls

    def number(address: int, size: int) -> int:
        content = image.get_content_from_virtual_address(address, size, lief.Binary.VA_TYPES.RVA)
        return int.from_bytes(content, "little")

    found = Linkage(
        segments=[Section(s.virtual_address, s.offset, s.sizeof_raw_data) for s in image.sections],
        end=image.optional_header.sizeof_image,
        writable=[
            range(s.virtual_address, s.virtual_address + s.virtual_size)
            for s in image.sections
            if s.has_characteristic(lief.PE.Section.CHARACTERISTICS.MEM_WRITE)
        ],
        exports=_exports(image),
        initialisers={image.optional_header.addressof_entrypoint},
        got={e.iat_address: str(e.name) for library in image.imports for e in library.entries},
        pointers={
            entry.address: number(entry.address, 8) - base
            for block in image.relocations
            for entry in block.entries
            if entry.type == _DIR64
        },
        ends=pe.unwind_table(image),
    )
    if tls:
        found.initialisers.update(callback - base for callback in tls.callbacks)
    directory = image.data_directory(lief.PE.DataDirectory.TYPES.EXCEPTION_TABLE)
    if directory:
        found.unwind_table = range(directory.rva, directory.rva + directory.size)
    if arch == "x86_64" and directory:
        table, ends = bytes(directory.content), set(found.ends.values())
        for start, unwind in struct.iter_unpack("<I4xI", table[: len(table) // 12 * 12]):
            if start in ends and number(unwind, 1) & _CHAINED:
                found.continuations.add(start)
    return found
