"""What wheelset knows about a native binary, whatever its format."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple

Format = Literal["elf", "pe", "macho"]

_MODULE_INIT = re.compile(r"(?:PyInit|PyModExport)_(\w+)")


@dataclass(frozen=True, kw_only=True)
class Binary:
    """A linked library or program."""

    format: Format
    arch: str
    """`x86_64`, `aarch64`, `cuda`, `amdgpu` or another name. A fat file joins its own with `+`."""
    executable: bool
    soname: str | None = None
    """The SONAME or install name."""
    needed: tuple[str, ...] = ()
    search_paths: tuple[str, ...] = ()
    uses_rpath: bool = False
    """Whether the search paths are the old `DT_RPATH`, which dependencies inherit."""
    module_inits: tuple[str, ...] = ()
    """The names of the Python modules that it can initialise."""

    @property
    def arches(self) -> list[str]:
        return self.arch.split("+")

    @property
    def gpu(self) -> bool:
        """Whether this is a GPU's code object, which no dynamic linker loads."""
        return self.arch in ("cuda", "amdgpu")


class Section(NamedTuple):
    """Executable bytes: where they are in memory, and where in the file."""

    address: int
    offset: int
    size: int


class Symbol(NamedTuple):
    address: int
    size: int
    """Zero where the format does not say."""
    name: str


@dataclass(frozen=True, kw_only=True)
class Code:
    """Where the machine code of one architecture lies in a binary."""

    format: Format
    arch: str
    sections: list[Section]
    entries: set[int]
    """The addresses at which functions are known to start."""
    ends: set[int] = field(default_factory=set)
    """The addresses at which they are known to end, besides those that the symbols give."""
    symbols: list[Symbol]
    """In order of address."""
    data: list[tuple[int, int]]
    """The start and end of each stretch of the sections that is known not to be code."""

    @cached_property
    def ordered_entries(self) -> list[int]:
        return sorted(self.entries)


@dataclass(kw_only=True)
class Linkage:
    """How the code of one architecture is entered, and what the dynamic linker writes for it."""

    segments: list[Section]
    """All that is loaded from the file."""
    end: int
    """The address after the image, with its zero-filled data."""
    exports: dict[str, int] = field(default_factory=dict)
    objects: list[tuple[int, int]] = field(default_factory=list)
    """The start and end of each exported variable."""
    initialisers: set[int] = field(default_factory=set)
    """The functions that run when the file is loaded or unloaded, and a program's entry point."""
    resolvers: set[int] = field(default_factory=set)
    """The functions that choose an ifunc's implementation."""
    got: dict[int, int | str] = field(default_factory=dict)
    """For each slot of the GOT or import table, an address in the file or an imported name."""
    stubs: list[range] = field(default_factory=list)
    """The sections of the PLT."""
    pointers: dict[int, int] = field(default_factory=dict)
    """For every other relocated word, the address that it holds."""
    ends: dict[int, int] = field(default_factory=dict)
    """For each function in the unwind tables, where it ends."""
    continuations: set[int] = field(default_factory=set)
    """The entries of the unwind tables that are later parts of the function before them."""
    writable: list[range] = field(default_factory=list)
    unwind_table: range = range(0)
    """Where a PE file lists its functions."""
    relocatable: bool = True
    """False if code may hold absolute addresses, which no table lists."""


@dataclass(frozen=True, kw_only=True)
class Interface:
    """What a binary asks of the system that loads it, and what it offers to other binaries."""

    imports: frozenset[str] = frozenset()
    """The undefined symbols, but for weak ones."""
    exports: frozenset[str] = frozenset()
    versions: tuple[tuple[str, str, str], ...] = ()
    """Each ELF symbol version that it needs: library, version, and a symbol that has it."""
    executable_stack: bool = False
    page_size: int | None = None
    """The largest page size with which an ELF file can be mapped."""
    minimum_macos: tuple[tuple[str, tuple[int, int]], ...] = ()
    """The deployment target of each architecture."""
    misaligned: bool = False
    """Whether an ELF segment's address and file offset differ within a 4 KiB page."""
    static_tls: int = 0
    """The bytes of thread-local data that an ELF file needs in the process's static TLS block."""
    flat_imports: frozenset[str] = frozenset()
    """The Mach-O imports that name no library (`-undefined dynamic_lookup`)."""
    bad_signature: bool = False
    """Whether an Arm64 Mach-O image has no code signature, or one that does not match it."""
    linker: tuple[int, int] = (0, 0)
    """The version of the linker that made a PE file."""


def module_names(exports: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({m[1] for name in exports if (m := _MODULE_INIT.fullmatch(name))}))
