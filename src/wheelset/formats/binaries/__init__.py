"""Reading native binaries: ELF, PE and Mach-O. Each format's library is imported when it is met."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from wheelset.formats.binaries.linking import links
from wheelset.formats.binaries.model import Binary, Code, Format, Interface, Linkage
from wheelset.system.errors import BadWheelError

__all__ = [
    "HEAD_BYTES",
    "Binary",
    "Code",
    "Format",
    "Interface",
    "Linkage",
    "code",
    "format_of",
    "interface",
    "linkage",
    "links",
    "read",
]

HEAD_BYTES = 8192
"""How much of a file's start `format_of` needs."""

_THIN = (b"\xcf\xfa\xed\xfe", b"\xce\xfa\xed\xfe")
_FAT = b"\xca\xfe\xba\xbe"
_FIRST_JAVA_VERSION = 45


def format_of(head: bytes) -> Format | None:
    """The format of a file that starts with these bytes."""
    if head.startswith(b"\x7fELF"):
        return "elf"
    if head.startswith(b"MZ"):
        return "pe" if head.startswith(b"PE\0\0", int.from_bytes(head[60:64], "little")) else None
    # Java classes start as fat files do, with their version in place of the count of slices.
    if head.startswith(_FAT) and 0 < int.from_bytes(head[4:8]) < _FIRST_JAVA_VERSION:
        return None if head.startswith(b"!<arch>", int.from_bytes(head[16:20])) else "macho"
    return "macho" if head.startswith(_THIN) else None


def read(path: Path) -> Binary | None:
    """A linked library or program; None for anything else. A corrupt one is a `BadWheelError`."""
    with path.open("rb") as file:
        kind = format_of(file.read(HEAD_BYTES))
    if kind is None:
        return None
    with _reader(kind, path) as reader:
        found: Binary | None = reader.read(path)
    return found


def code(path: Path, binary: Binary) -> list[Code]:
    """Where a binary's machine code lies, for each of its architectures."""
    with _reader(binary.format, path) as reader:
        found: list[Code] = reader.code(path)
    sections, size = [s for each in found for s in each.sections], path.stat().st_size
    if sum(s.size for s in sections) > size or any(s.offset + s.size > size for s in sections):
        raise BadWheelError(f"{path.name} is a corrupt binary: its code lies past its end")
    return found


def interface(path: Path, binary: Binary) -> Interface:
    with _reader(binary.format, path, "_tables") as reader:
        found: Interface = reader.interface(path)
    return found


def linkage(path: Path, code: Code) -> Linkage:
    with _reader(code.format, path, "_tables") as reader:
        found: Linkage = reader.linkage(path, code.arch)
    return found


@contextmanager
def _reader(kind: Format, path: Path, part: str = "") -> Iterator[ModuleType]:
    try:
        yield importlib.import_module(f"{__name__}.{kind}{part}")
    except UnicodeDecodeError:
        raise BadWheelError(f"{path.name} is a corrupt binary: a name in it is not text") from None
