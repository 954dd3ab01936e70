"""ELF files. Only the tables that are asked for are read, so a file's size costs no memory.

pyelftools' own section and segment objects parse hash tables and more as they are made, which
would take most of an audit's time. So its record types are used directly.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile

from wheelset.formats.binaries.model import Binary, Code, Section, Symbol, module_names
from wheelset.system.architectures import ARCHITECTURES
from wheelset.system.errors import BadWheelError

_ARCHES = {each.elf_name: name for name, each in ARCHITECTURES.items()}
_ARCHES |= {"EM_CUDA": "cuda", "EM_AMDGPU": "amdgpu"}
_DF_1_PIE = 0x08000000
_SHF_EXECINSTR, _PF_X = 4, 1
_OBJECT, _FUNCTIONS, _GLOBAL_LABEL = 1, (2, 10), 0x10
# Version 1, a 4-byte pointer, a 4-byte count, and pairs of offsets: what every linker writes.
_UNWIND_INDEX = b"\x01\x1b\x03\x3b"
# pyelftools lets all of these out when a field points nowhere.
_DAMAGE = (
    *(ELFError, ConstructError, struct.error, ArithmeticError, AssertionError, AttributeError),
    *(LookupError, OSError, RecursionError, StopIteration, TypeError, ValueError),
)


class Image:
    def __init__(self, elf: ELFFile) -> None:
        self.elf = elf
        machine = str(elf["e_machine"])
        self.arch = _ARCHES.get(machine, machine.removeprefix("EM_").lower())
        if machine in _ARCHES and (elf.elfclass != 64 or not elf.little_endian):
            self.arch += "-32" if elf.little_endian else "-be"

    def bytes_at(self, offset: int, size: int) -> bytes:
        self.check(offset, size)
        self.elf.stream.seek(offset)
        return bytes(self.elf.stream.read(size))

    def check(self, offset: int, size: int) -> None:
        if size and offset + size > self.elf.stream_len:
            raise ELFError("it is truncated, or a table lies past its end")

    def records(self, kind: Any, offset: int, count: int) -> Iterator[Any]:
        size = kind.sizeof()
        table = self.bytes_at(offset, count * size)
        return (kind.parse(table[at : at + size]) for at in range(0, len(table), size))

    @cached_property
    def _segments(self) -> list[Any]:
        elf = self.elf
        return list(self.records(elf.structs.Elf_Phdr, elf["e_phoff"], elf.num_segments()))

    @cached_property
    def _sections(self) -> list[Any]:
        elf = self.elf
        return list(self.records(elf.structs.Elf_Shdr, elf["e_shoff"], elf.num_sections()))

    def segments(self, kind: str) -> list[Any]:
        return [segment for segment in self._segments if segment.p_type == kind]

    def sections(self, kind: str) -> list[Any]:
        return [section for section in self._sections if section.sh_type == kind]

    def offset_of(self, address: int) -> int:
        for segment in self.segments("PT_LOAD"):
            if 0 <= address - segment.p_vaddr < segment.p_filesz:
                return int(segment.p_offset + address - segment.p_vaddr)
        raise ELFError(f"the address {address:#x} is in no segment")

    @cached_property
    def tags(self) -> dict[str, list[int]]:
        """The values of each tag in the dynamic segment."""
        entry = self.elf.structs.Elf_Dyn
        tags: dict[str, list[int]] = {}
        for dynamic in self.segments("PT_DYNAMIC")[:1]:
            listed = self.records(entry, dynamic.p_offset, dynamic.p_filesz // entry.sizeof())
            for tag in takewhile(lambda tag: tag.d_tag != "DT_NULL", listed):
                tags.setdefault(tag.d_tag, []).append(tag.d_val)
        return tags

    def table(self, address_tag: str, size_tag: str) -> bytes:
        """The table that two dynamic tags describe; empty if the file has none."""
        size = self.tags.get(size_tag, [0])[0]
        return self.bytes_at(self.offset_of(self.tags[address_tag][0]), size) if size else b""

    def named(self, *names: str) -> list[Any]:
        """The sections with these names."""
        if not self._sections:
            return []
        strings = self._sections[self.elf.get_shstrndx()]
        table = self.bytes_at(strings.sh_offset, strings.sh_size)
        return [section for section in self._sections if text_at(table, section.sh_name) in names]

    def symbols(self, kind: str) -> Iterator[tuple[str, int, int, int]]:
        """Name, `st_info`, address and size of each defined symbol of a 64-bit file."""
        for section in self.sections(kind)[:1]:
            strings = self._sections[section.sh_link]
            names = self.bytes_at(strings.sh_offset, strings.sh_size)
            table = self.bytes_at(section.sh_offset, section.sh_size)
            for at, info, index, address, size in struct.iter_unpack("<IBxHQQ", table):
                if index:
                    yield text_at(names, at), info, address, size


def text_at(strings: bytes, at: int) -> str:
    return strings[at : strings.index(0, at)].decode(errors="replace")


@contextmanager
def opened(path: Path) -> Iterator[Image]:
    with path.open("rb") as file:
        try:
            yield Image(ELFFile(file))
        except _DAMAGE as error:
            raise BadWheelError(f"{path.name} is a corrupt ELF file: {error}") from None


def read(path: Path) -> Binary | None:
    with opened(path) as image:
        elf = image.elf
        if elf["e_type"] not in ("ET_DYN", "ET_EXEC", "ET_REL", "ET_CORE"):
            raise ELFError("its type is unknown")
        if elf["e_type"] in ("ET_REL", "ET_CORE"):
            return None
        if image.arch in ("cuda", "amdgpu"):
            return Binary(format="elf", arch=image.arch, executable=False)
        if not image.segments("PT_LOAD"):
            raise ELFError("it has nothing to load")
        for segment in image.segments("PT_LOAD"):
            image.check(segment.p_offset, segment.p_filesz)
        if not image.segments("PT_DYNAMIC"):
            return Binary(format="elf", arch=image.arch, executable=True)
        dynamic = image.segments("PT_DYNAMIC")[0]
        return _linked(image) if dynamic.p_filesz else None  # else split debug information


def _linked(image: Image) -> Binary:
    tags, strings = image.tags, image.table("DT_STRTAB", "DT_STRSZ")

    def texts(name: str) -> list[str]:
        return [text_at(strings, at) for at in tags.get(name, ())]

    pie = tags.get("DT_FLAGS_1", [0])[0] & _DF_1_PIE
    paths = texts("DT_RUNPATH") or texts("DT_RPATH")
    is_module = b"PyInit_" in strings or b"PyModExport_" in strings
    return Binary(
        format="elf",
        arch=image.arch,
        executable=image.elf["e_type"] == "ET_EXEC" or bool(pie),
        soname=next(iter(texts("DT_SONAME")), None),
        needed=tuple(texts("DT_NEEDED")),
        search_paths=tuple(entry for joined in paths for entry in joined.split(":") if entry),
        uses_rpath=bool(paths) and "DT_RUNPATH" not in tags,
        module_inits=module_names(_exports(image)) if is_module else (),
    )


def _exports(image: Image) -> Iterator[str]:
    if image.arch in _ARCHES.values() and image.sections("SHT_DYNSYM"):
        return (name for name, *_ in image.symbols("SHT_DYNSYM"))
    dynamic = next(s for s in image.elf.iter_segments() if isinstance(s, DynamicSegment))
    return (s.name for s in dynamic.iter_symbols() if s["st_shndx"] != "SHN_UNDEF")


def code(path: Path) -> list[Code]:
    with opened(path) as image:
        sections = _executable_sections(image)
        low = min((section.address for section in sections), default=0)
        high = max((section.address + section.size for section in sections), default=0)
        entries = {image.elf["e_entry"], *dict(unwind_index(image))}
        named, data, mapping = set(), [], {high: "$x"}
        for table in ("SHT_DYNSYM", "SHT_SYMTAB"):
            for name, info, address, size in image.symbols(table):
                if not low <= address < high:
                    continue
                if info & 0xF in _FUNCTIONS:
                    entries.add(address)
                    named.add(Symbol(address, size, name))
                elif info & 0xF == _OBJECT:
                    data.append((address, address + max(size, 1)))
                elif info == _GLOBAL_LABEL:
                    named.add(Symbol(address, size, name))
                elif name.startswith(("$d", "$x")):  # Arm's marks of data and of code
                    mapping[address] = name[:2]
        data += [span for span in pairwise(sorted(mapping)) if mapping[span[0]] == "$d"]
        return [
            Code(
                format="elf",
                arch=image.arch,
                sections=sections,
                entries=entries,
                symbols=sorted(named),
                data=data,
            )
        ]


def _executable_sections(image: Image) -> list[Section]:
    return [
        Section(section.sh_addr, section.sh_offset, section.sh_size)
        for section in image.sections("SHT_PROGBITS")
        if section.sh_flags & _SHF_EXECINSTR
    ] or [
        Section(segment.p_vaddr, segment.p_offset, segment.p_filesz)
        for segment in image.segments("PT_LOAD")
        if segment.p_flags & _PF_X
    ]


def unwind_index(image: Image) -> Iterator[tuple[int, int]]:
    """The address of each function in `.eh_frame_hdr`, which stripping leaves, and of its FDE."""
    for segment in image.segments("PT_GNU_EH_FRAME")[:1]:
        index = image.bytes_at(segment.p_offset, segment.p_filesz)
        if index.startswith(_UNWIND_INDEX):
            base, count = segment.p_vaddr, int.from_bytes(index[8:12], "little")
            for start, record in struct.iter_unpack("<ii", index[12 : 12 + 8 * count]):
                yield base + start, base + record
