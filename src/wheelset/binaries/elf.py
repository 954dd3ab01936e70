"""ELF files. pyelftools reads only what is asked for, so a file's size costs no memory."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.dynamic import DynamicSegment
from elftools.elf.elffile import ELFFile

from wheelset.binaries.model import Binary, module_names
from wheelset.errors import BadWheelError

_ARCHES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64", "EM_CUDA": "cuda", "EM_AMDGPU": "amdgpu"}
_DF_1_PIE = 0x08000000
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
    """Name, type, address and size of each defined symbol, far quicker than `iter_symbols`."""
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
                yield name, info & 0xF, address, size
