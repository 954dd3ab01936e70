"""Writing an ELF library that holds no code, and only needs other libraries."""

import struct
from collections.abc import Sequence

from wheelset.system.architectures import ARCHITECTURES

HEADER, SEGMENT = struct.Struct("<4s5B7x2HI3QI6H"), struct.Struct("<2I6Q")
_PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK, _READ_WRITE = 1, 2, 0x6474E551, 6
_NEEDED, _HASH, _STRTAB, _SYMTAB, _STRSZ, _SYMENT, _RPATH, _RUNPATH = 1, 4, 5, 6, 10, 11, 15, 29
_SECTION = struct.Struct("<2I4Q2I2Q")
_SYMBOL_SIZE, LARGEST_PAGE = 24, 1 << 16


def make(arch: str, needed: Sequence[str], search_paths: Sequence[str], uses_rpath: bool) -> bytes:
    """No tool can write one for any architecture on any system, and it is only a table."""
    texts = [(_NEEDED, name) for name in needed]
    if search_paths:
        texts.append((_RPATH if uses_rpath else _RUNPATH, ":".join(search_paths)))
    strings, tags = bytearray(1), []
    for tag, text in texts:
        tags.append((tag, len(strings)))
        strings += f"{text}\0".encode()

    dynamic = HEADER.size + 3 * SEGMENT.size
    symbols = dynamic + 16 * (len(tags) + 6)
    hashes = symbols + _SYMBOL_SIZE
    hash_table = struct.pack("<4I", 1, 1, 0, 0)  # one empty bucket, for the null symbol
    start = hashes + len(hash_table)
    tags += [(_HASH, hashes), (_STRTAB, start), (_SYMTAB, symbols), (_STRSZ, len(strings))]
    tags += [(_SYMENT, _SYMBOL_SIZE), (0, 0)]
    size, table = start + len(strings), symbols - dynamic
    # The dynamic linker needs no sections, but `strip` and patchelf, which freezers run, do.
    sections = _sections(size, dynamic, symbols, hashes, start)
    first_section = size + len(sections) - 6 * _SECTION.size
    shared_object = (b"\x7fELF", 2, 1, 1, 0, 0, 3, ARCHITECTURES[arch].elf_number, 1)
    return b"".join(
        [
            HEADER.pack(
                *(*shared_object, 0, HEADER.size, first_section, 0),
                *(HEADER.size, SEGMENT.size, 3, _SECTION.size, 6, 5),
            ),
            SEGMENT.pack(_PT_LOAD, _READ_WRITE, 0, 0, 0, size, size, LARGEST_PAGE),
            SEGMENT.pack(_PT_DYNAMIC, _READ_WRITE, dynamic, dynamic, dynamic, table, table, 8),
            SEGMENT.pack(_PT_GNU_STACK, _READ_WRITE, 0, 0, 0, 0, 0, 16),
            *(struct.pack("<2Q", *pair) for pair in tags),
            bytes(_SYMBOL_SIZE),
            hash_table,
            strings,
            sections,
        ]
    )


def _sections(end: int, dynamic: int, symbols: int, hashes: int, strings: int) -> bytes:
    """What follows the stub at offset `end`: the sections' names, and then their six headers."""
    names = b"\0.dynamic\0.dynsym\0.hash\0.dynstr\0.shstrtab\0"
    # Name, type, flags, address, offset, size, link, info, alignment and the size of an entry.
    headers = [
        (0,) * 10,
        (names.index(b".dynamic"), 6, 3, dynamic, dynamic, symbols - dynamic, 4, 0, 8, 16),
        (names.index(b".dynsym"), 11, 2, symbols, symbols, _SYMBOL_SIZE, 4, 1, 8, _SYMBOL_SIZE),
        (names.index(b".hash"), 5, 2, hashes, hashes, strings - hashes, 2, 0, 8, 4),
        (names.index(b".dynstr"), 3, 2, strings, strings, end - strings, 0, 0, 1, 0),
        (names.index(b".shstrtab"), 3, 0, 0, end, len(names), 0, 0, 1, 0),
    ]
    padding = bytes(-(end + len(names)) % 8)
    return b"".join([names, padding, *(_SECTION.pack(*header) for header in headers)])
