"""ELF files. pyelftools reads only what is asked for, so a file's size costs no memory."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile

from wheelset.binaries.model import Binary, Code, Section, Symbol, module_names
from wheelset.errors import BadWheelError

_ARCHES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64", "EM_CUDA": "cuda", "EM_AMDGPU": "amdgpu"}
_DF_1_PIE = 0x08000000
_SHF_EXECINSTR, _PF_X = 4, 1
_OBJECT, _FUNCTIONS, _GLOBAL_LABEL = 1, (2, 10), 0x10
# Version 1, a 4-byte pointer, a 4-byte count, and pairs of offsets: what every linker writes.
_UNWIND_INDEX = b"\x01\x1b\x03\x3b"
# pyelftools lets all of these out when a field points nowhere.
_DAMAGE = (
    ELFError,
    ConstructError,
    struct.error,
    ArithmeticError,
    AssertionError,
    AttributeError,
    LookupError,
    OSError,
    RecursionError,
    StopIteration,
    TypeError,
    ValueError,
)


@contextmanager
def opened(path: Path) -> Iterator[ELFFile]:
    with path.open("rb") as file:
        try:
            yield ELFFile(file)
        except _DAMAGE as error:
            raise BadWheelError(f"{path.name} is a corrupt ELF file: {error}") from None


def arch_of(elf: ELFFile) -> str:
    machine = str(elf["e_machine"])
    return _ARCHES.get(machine, machine.removeprefix("EM_").lower())


def read(path: Path) -> Binary | None:
    with opened(path) as elf:
        if elf["e_type"] not in ("ET_DYN", "ET_EXEC"):
            return None
        if arch_of(elf) in ("cuda", "amdgpu"):
            return Binary(format="elf", arch=arch_of(elf), executable=False)
        segments = list(elf.iter_segments())
        loaded = [s for s in segments if s["p_type"] == "PT_LOAD"]
        if not loaded or any(s["p_offset"] + s["p_filesz"] > elf.stream_len for s in loaded):
            raise ELFError("it is truncated")
        dynamic = next((s for s in segments if isinstance(s, DynamicSegment)), None)
        if dynamic is None:
            return Binary(format="elf", arch=arch_of(elf), executable=True)
        if not dynamic["p_filesz"]:  # split debug information
            return None
        tags = list(dynamic.iter_tags())

        def texts(name: str) -> list[str]:
            return [getattr(tag, name) for tag in tags if tag["d_tag"] == f"DT_{name.upper()}"]

        pie = any(tag["d_tag"] == "DT_FLAGS_1" and tag["d_val"] & _DF_1_PIE for tag in tags)
        paths = texts("runpath") or texts("rpath")
        return Binary(
            format="elf",
            arch=arch_of(elf),
            executable=elf["e_type"] == "ET_EXEC" or pie,
            soname=next(iter(texts("soname")), None),
            needed=tuple(texts("needed")),
            search_paths=tuple(entry for joined in paths for entry in joined.split(":") if entry),
            uses_rpath=bool(paths) and not texts("runpath"),
            module_inits=module_names(_exports(elf, dynamic)),
        )


def _exports(elf: ELFFile, dynamic: DynamicSegment) -> Iterator[str]:
    if next(elf.iter_sections("SHT_DYNSYM"), None):
        return (name for name, *_ in symbols(elf, "SHT_DYNSYM"))
    return (s.name for s in dynamic.iter_symbols() if s["st_shndx"] != "SHN_UNDEF")


def symbols(elf: ELFFile, table: str) -> Iterator[tuple[str, int, int, int]]:
    """Name, `st_info`, address and size of each defined symbol, far quicker than `iter_symbols`."""
    if elf.elfclass != 64 or not elf.little_endian:
        return
    for section in elf.iter_sections(table):
        strings = elf.get_section(section["sh_link"])
        if max(section["sh_size"], strings["sh_size"]) > elf.stream_len:
            raise ELFError("a symbol table is larger than the file")
        names = strings.data()
        for at, info, _, index, address, size in struct.iter_unpack("<IBBHQQ", section.data()):
            if index:
                name = names[at : names.index(0, at)].decode(errors="replace")
                yield name, info, address, size


def code(path: Path) -> list[Code]:
    with opened(path) as elf:
        sections = _executable_sections(elf)
        low = min((section.address for section in sections), default=0)
        high = max((section.address + section.size for section in sections), default=0)
        entries = {elf["e_entry"], *_unwind_entries(elf)}
        named, data, mapping = set(), [], {high: "$x"}
        for table in ("SHT_DYNSYM", "SHT_SYMTAB"):
            for name, info, address, size in symbols(elf, table):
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
                arch=arch_of(elf),
                sections=sections,
                entries=entries,
                symbols=sorted(named),
                data=data,
            )
        ]


def _executable_sections(elf: ELFFile) -> list[Section]:
    found = [
        Section(section["sh_addr"], section["sh_offset"], section["sh_size"])
        for section in elf.iter_sections("SHT_PROGBITS")
        if section["sh_flags"] & _SHF_EXECINSTR
    ] or [
        Section(segment["p_vaddr"], segment["p_offset"], segment["p_filesz"])
        for segment in elf.iter_segments("PT_LOAD")
        if segment["p_flags"] & _PF_X
    ]
    if sum(s.size for s in found) > elf.stream_len or any(
        s.offset + s.size > elf.stream_len for s in found
    ):
        raise ELFError("its code lies past the end of the file")
    return found


def _unwind_entries(elf: ELFFile) -> Iterator[int]:
    """The functions in the index of the unwind tables, which stripping leaves in place."""
    for segment in elf.iter_segments("PT_GNU_EH_FRAME"):
        index = segment.data() if segment["p_filesz"] < elf.stream_len else b""
        if index.startswith(_UNWIND_INDEX):
            base, count = segment["p_vaddr"], int.from_bytes(index[8:12], "little")
            for start, _ in struct.iter_unpack("<ii", index[12 : 12 + 8 * count]):
                yield base + start
