"""The symbols, deployment target and fixups of a Mach-O file."""

import struct
from pathlib import Path

import lief

from wheelset.formats.binaries import macho, macho_edit
from wheelset.formats.binaries.model import Interface, Linkage, Section

_EXTERNAL, _PRIVATE_EXTERNAL, _WEAK_REFERENCE = 0x01, 0x10, 0x40
_VM_PROT_WRITE = 2
_DYNAMIC_LOOKUP = (0, 0xFE)
"""The library ordinals that name no library."""
_TYPE = lief.MachO.Section.TYPE
_GOT = (_TYPE.NON_LAZY_SYMBOL_POINTERS, _TYPE.LAZY_SYMBOL_POINTERS)
_INITIALISERS = (_TYPE.MOD_INIT_FUNC_POINTERS, _TYPE.MOD_TERM_FUNC_POINTERS)


def _name(symbol: lief.MachO.Symbol) -> str:
    return str(symbol.name).removeprefix("_")


def _external(image: lief.MachO.Binary) -> list[lief.MachO.Symbol]:
    kind = macho.DEBUG_SYMBOL | _PRIVATE_EXTERNAL | _EXTERNAL
    return [symbol for symbol in image.symbols if symbol.raw_type & kind == _EXTERNAL]


def interface(path: Path) -> Interface:
    images = macho.parse(path)
    symbols = [symbol for image in images for symbol in _external(image)]
    undefined = [symbol for symbol in symbols if not symbol.numberof_sections]
    targets = []
    for image in images:
        build, older = image.build_version, image.version_min
        if version := build.minos if build else older.version if older else None:
            targets.append((macho.arch_of(image), (version[0], version[1])))
    strong = [symbol for symbol in undefined if not symbol.description & _WEAK_REFERENCE]
    # In a file with a flat namespace, the system's symbols name no library either.
    two_level = all(image.header.has(lief.MachO.Header.FLAGS.TWOLEVEL) for image in images)
    flat = _DYNAMIC_LOOKUP if two_level else ()
    arm = [image.fat_offset for image in images if macho.arch_of(image) == "aarch64"]
    return Interface(
        imports=frozenset(map(_name, strong)),
        flat_imports=frozenset(_name(s) for s in strong if s.description >> 8 in flat),
        bad_signature=not all(macho_edit.is_signed(path, start) for start in arm),
        exports=frozenset(_name(s) for s in symbols if s.numberof_sections),
        minimum_macos=tuple(targets),
    )


def linkage(path: Path, arch: str) -> Linkage:
    image = next(i for i in macho.parse(path, fixups=True) if macho.arch_of(i) == arch)
    segments = [segment for segment in image.segments if segment.name != "__PAGEZERO"]
    found = Linkage(
        segments=[
            Section(s.virtual_address, image.fat_offset + s.file_offset, s.file_size)
            for s in segments
        ],
        end=max(s.virtual_address + s.virtual_size for s in segments),
        writable=[
            range(s.virtual_address, s.virtual_address + s.virtual_size)
            for s in segments
            if s.init_protection & _VM_PROT_WRITE and s.name != "__DATA_CONST"
        ],
        exports={_name(s): s.value for s in _external(image) if s.numberof_sections},
        initialisers={image.entrypoint} if image.has_entrypoint else set(),
    )
    for fixup in image.relocations:
        if isinstance(fixup, lief.MachO.RelocationFixup):
            found.pointers[fixup.address] = fixup.target
        elif isinstance(fixup, lief.MachO.RelocationDyld):
            word = image.get_content_from_virtual_address(fixup.address, 8)
            found.pointers[fixup.address] = int.from_bytes(word, "little")
    for binding in image.bindings:
        name = _name(binding.symbol) if binding.symbol else ""
        if name in found.exports:
            found.pointers[binding.address] = found.exports[name] + binding.addend
        else:
            found.pointers.pop(binding.address, None)
            found.got[binding.address] = name
    for section in image.sections:
        content = bytes(section.content) if section.type != _TYPE.REGULAR else b""
        span = range(section.virtual_address, section.virtual_address + len(content), 8)
        if section.type in _GOT:
            found.got.update((s, found.pointers.pop(s)) for s in found.pointers.keys() & span)
        elif section.type == _TYPE.SYMBOL_STUBS:
            found.stubs.append(range(span.start, span.stop))
        elif section.type in _INITIALISERS:
            found.initialisers.update(map(found.pointers.pop, found.pointers.keys() & span))
        elif section.type == _TYPE.INIT_FUNC_OFFSETS:
            offsets = struct.iter_unpack("<I", content[: len(content) & ~3])
            found.initialisers.update(image.imagebase + offset for (offset,) in offsets)
    return found
