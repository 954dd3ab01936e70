"""The dynamic symbols, symbol versions and relocations of an ELF file."""

import struct
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from elftools.elf.dynamic import DynamicSegment

from wheelset.formats.binaries.elf import Image, opened, text_at, unwind_index
from wheelset.formats.binaries.model import Interface, Linkage, Section

_LOCAL, _WEAK = 0, 2
_OBJECT, _TLS, _IFUNC = 1, 6, 10
_PF_X, _PF_W, _VER_FLG_WEAK = 1, 2, 2
_DF_STATIC_TLS, _R_AARCH64_TLS_TPREL = 0x10, 1030
_PAGE_SIZES = (1 << 16, 1 << 14, 1 << 12)
# The relocation types of x86-64, then of Arm64.
_ABSOLUTE, _RELATIVE, _IRELATIVE = (1, 257), (8, 1027), (37, 1032)
_GOT = (6, 7, 1025, 1026)
_PLT = (".plt", ".plt.got", ".plt.sec", ".iplt")
_ARRAYS = ("DT_PREINIT_ARRAY", "DT_INIT_ARRAY", "DT_FINI_ARRAY")


class _Symbol(NamedTuple):
    name: str
    binding: int
    kind: int
    defined: bool
    address: int
    size: int


def dynamic_symbols(image: Image) -> list[_Symbol]:
    """The dynamic symbol table, of a file of any word size and byte order."""
    if not image.tags:
        return []
    sections = image.sections("SHT_DYNSYM")
    if sections:
        table = image.bytes_at(sections[0].sh_offset, sections[0].sh_size)
    else:
        dynamic = next(s for s in image.elf.iter_segments() if isinstance(s, DynamicSegment))
        size = dynamic.num_symbols() * image.elf.structs.Elf_Sym.sizeof()
        table = image.bytes_at(image.offset_of(image.tags["DT_SYMTAB"][0]), size)
    if image.elf.elfclass == 64:
        rows = list(struct.iter_unpack(f"{_order(image)}IBxHQQ", table))
    else:
        narrow = struct.iter_unpack(f"{_order(image)}IIIBxH", table)
        rows = [(name, info, where, at, size) for name, at, size, info, where in narrow]
    strings = image.table("DT_STRTAB", "DT_STRSZ")
    return [
        _Symbol(text_at(strings, name), info >> 4, info & 15, section != 0, address, size)
        for name, info, section, address, size in rows
    ]


def _order(image: Image) -> str:
    return "<" if image.elf.little_endian else ">"


def interface(path: Path) -> Interface:
    with opened(path) as image:
        symbols, stack = dynamic_symbols(image), image.segments("PT_GNU_STACK")
        # Without the header, glibc assumes an executable stack on x86, but not on Arm64.
        implied = not stack and image.arch in ("x86_64", "386")
        return Interface(
            imports=frozenset(s.name for s in symbols[1:] if not s.defined and s.binding != _WEAK),
            exports=frozenset(s.name for s in symbols if s.defined and s.binding != _LOCAL),
            versions=tuple(_versions(image, symbols)),
            executable_stack=implied or any(segment.p_flags & _PF_X for segment in stack),
            page_size=next((size for size in _PAGE_SIZES if _fits_pages(image, size)), None),
            misaligned=any((s.p_vaddr - s.p_offset) % 4096 for s in image.segments("PT_LOAD")),
            static_tls=_static_tls(image),
        )


def _static_tls(image: Image) -> int:
    """Linkers for Arm64 do not all set DF_STATIC_TLS, so the relocations are read too."""
    size: int = sum(segment.p_memsz for segment in image.segments("PT_TLS"))
    if not size or image.tags.get("DT_FLAGS", [0])[0] & _DF_STATIC_TLS:
        return size
    table = image.table("DT_RELA", "DT_RELASZ") if image.arch == "aarch64" else b""
    return size if _R_AARCH64_TLS_TPREL in memoryview(table).cast("I")[2::6] else 0


def _fits_pages(image: Image, size: int) -> bool:
    """Whether each segment can be mapped, without taking the permissions of another's page."""
    loads = sorted(image.segments("PT_LOAD"), key=lambda segment: segment.p_vaddr)
    return not any((s.p_vaddr - s.p_offset) % size or s.p_align % size for s in loads) and not any(
        (low.p_vaddr + low.p_memsz - 1) // size >= high.p_vaddr // size
        for low, high in pairwise(loads)
        if low.p_flags & ~high.p_flags
    )


def _versions(image: Image, symbols: list[_Symbol]) -> Iterator[tuple[str, str, str]]:
    if "DT_VERNEED" not in image.tags:
        return
    order, strings = _order(image), image.table("DT_STRTAB", "DT_STRSZ")
    numbers = image.bytes_at(image.offset_of(image.tags["DT_VERSYM"][0]), 2 * len(symbols))
    users = dict(zip(struct.unpack(f"{order}{len(symbols)}H", numbers), symbols, strict=True))
    at, step = image.offset_of(image.tags["DT_VERNEED"][0]), 1
    while step:
        library, inner, step = struct.unpack(f"{order}4xIII", image.bytes_at(at, 16))
        entry = at
        while inner:
            entry += inner
            flags, number, name, inner = struct.unpack(f"{order}4xHHII", image.bytes_at(entry, 16))
            if not flags & _VER_FLG_WEAK:
                user = users[number].name if number in users else ""
                yield text_at(strings, library), text_at(strings, name), user
        at += step


def linkage(path: Path, arch: str) -> Linkage:
    with opened(path) as image:
        loads, symbols, tags = image.segments("PT_LOAD"), dynamic_symbols(image), image.tags
        own = [s for s in symbols if s.defined and s.binding != _LOCAL and s.kind != _TLS]
        found = Linkage(
            segments=[Section(s.p_vaddr, s.p_offset, s.p_filesz) for s in loads],
            end=max(s.p_vaddr + s.p_memsz for s in loads),
            writable=[range(s.p_vaddr, s.p_vaddr + s.p_memsz) for s in loads if s.p_flags & _PF_W],
            exports={s.name: s.address for s in own},
            objects=[(s.address, s.address + s.size) for s in own if s.kind == _OBJECT],
            initialisers={*tags.get("DT_INIT", ()), *tags.get("DT_FINI", ())},
            resolvers={s.address for s in own if s.kind == _IFUNC},
            stubs=[range(s.sh_addr, s.sh_addr + s.sh_size) for s in image.named(*_PLT)],
            ends=dict(_function_ends(image)),
            relocatable=image.elf["e_type"] != "ET_EXEC" and "DT_TEXTREL" not in tags,
        )
        if image.segments("PT_INTERP") or not image.tags.get("DT_NEEDED"):
            found.initialisers.add(image.elf["e_entry"])
        for relro in image.segments("PT_GNU_RELRO"):
            fixed = range(relro.p_vaddr, relro.p_vaddr + relro.p_memsz)
            found.writable = [
                range(fixed.stop, span.stop) if span.start in fixed else span
                for span in found.writable
            ]
        found.pointers.update(_packed_relocations(image))
        if not found.relocatable:
            found.pointers.update(_absolute_words(image, found))
        _relocate(image, symbols, found)
        for name in _ARRAYS:
            for start, size in zip(tags.get(name, ()), tags.get(f"{name}SZ", ()), strict=True):
                image.check(0, size)
                slots = found.pointers.keys() & range(start, start + size, 8)
                found.initialisers.update(map(found.pointers.pop, slots))
        for section in image.named(".got"):
            image.check(section.sh_offset, section.sh_size)
            span = range(section.sh_addr, section.sh_addr + section.sh_size, 8)
            found.got.update((s, found.pointers.pop(s)) for s in found.pointers.keys() & span)
        return found


def _relocate(image: Image, symbols: list[_Symbol], found: Linkage) -> None:
    table = image.table("DT_RELA", "DT_RELASZ") + image.table("DT_JMPREL", "DT_PLTRELSZ")
    if not image.tags:  # a static program applies its own ifunc relocations
        table = b"".join(image.bytes_at(s.sh_offset, s.sh_size) for s in image.sections("SHT_RELA"))
    for slot, kind, number, addend in struct.iter_unpack("<QIIq", table):
        if kind in _RELATIVE:
            found.pointers[slot] = addend
        elif kind in _IRELATIVE:
            found.resolvers.add(addend)
            found.got[slot] = ""
        elif symbols and (kind in _GOT or kind in _ABSOLUTE):
            symbol = symbols[number]
            if not symbol.defined or symbol.kind == _IFUNC:
                found.got[slot] = symbol.name
            elif kind in _GOT:
                found.got[slot] = symbol.address + addend
            else:
                found.pointers[slot] = symbol.address + addend


def _packed_relocations(image: Image) -> Iterator[tuple[int, int]]:
    """DT_RELR holds addresses, each followed by bitmaps of the 63 words after it."""
    position = 0
    for (entry,) in struct.iter_unpack("<Q", image.table("DT_RELR", "DT_RELRSZ")):
        if entry & 1:
            slots = [position + 8 * bit for bit in range(63) if entry >> bit + 1 & 1]
            position += 8 * 63
        else:
            slots, position = [entry], entry + 8
        for slot in slots:
            yield slot, int.from_bytes(image.bytes_at(image.offset_of(slot), 8), "little")


def _absolute_words(image: Image, found: Linkage) -> Iterator[tuple[int, int]]:
    """A program at a fixed address has no relocations, so any word may be a pointer."""
    low = min(segment.address for segment in found.segments)
    for section in image.named(".rodata", ".data", ".data.rel.ro", ".init_array", ".fini_array"):
        content = image.bytes_at(section.sh_offset, section.sh_size & ~7)
        for index, word in enumerate(memoryview(content).cast("Q")):
            if low < word < found.end:
                yield section.sh_addr + 8 * index, word


def _function_ends(image: Image) -> Iterator[tuple[int, int]]:
    """An FDE has its length, its CIE, the function's start and its size, in 4 bytes each."""
    records = dict(unwind_index(image))
    if records:
        first, last = min(records.values()), max(records.values())
        table = image.bytes_at(image.offset_of(first), last - first + 16)
        for start, record in records.items():
            distance, size = struct.unpack_from("<iI", table, record - first + 8)
            if record + 8 + distance == start:
                yield start, start + size
