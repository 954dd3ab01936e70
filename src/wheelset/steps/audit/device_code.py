"""Listing the GPU code in a file, whether it is the whole file or embedded in a library."""

import re
import struct
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from wheelset.steps.audit import search

_FATBIN = b"\x50\xed\x55\xba\x01\x00\x10\x00"
_BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__"
_PACKED_BUNDLES = (b"CCOB\x01\x00", b"CCOB\x02\x00", b"CCOB\x03\x00")
_SPIRV = b"\x03\x02\x23\x07\x00"

_EM_CUDA, _EM_AMDGPU = 190, 224
_PTX, _CUBIN = 1, 2
_SUFFIX_FLAGS = {0x100000: "a", 0x200000: "f"}
_OP_CAPABILITY = 0x00020011
_GFX = re.compile(rb"amdgcn-amd-amdhsa--(gfx[0-9a-z-]+(?::[a-z]+[+-])*)")
_PTX_HEADER = re.compile(rb"^\.version (\d+)\.(\d+)\s+\.target sm_(\d+[af]?)", re.MULTILINE)
_KERNEL = re.compile(rb"(?:\.text\.|\.entry )(\w+)[\0(]")
_HEAD = 1 << 16
_MAX_ENTRIES = 4096
_SMALLEST_KERNEL = 1600
"""In bytes. The ELF tables for even an empty kernel make a cubin larger than this."""

Read = Callable[[int, int], bytes]


class Unit(NamedTuple):
    """One fat binary or offload bundle: the kernels of one source file."""

    architectures: set[str]
    kernel: str | None = None
    """The name of one of them, if it is not compressed."""


@dataclass
class DeviceCode:
    architectures: set[str] = field(default_factory=set)
    """As in `requires`: `sm_80`, `compute_80`, `gfx1030`."""
    units: list[Unit] = field(default_factory=list)
    ptx: tuple[int, int] = (0, 0)
    """The newest version of the PTX language."""
    spirv: tuple[int, int] = (0, 0)
    """The newest version of SPIR-V."""
    capabilities: set[int] = field(default_factory=set)
    whole_file: bool = False
    """Whether the file is one module for one architecture, rather than a holder of several."""
    opaque: bool = False
    """Whether it has a compressed AMD bundle, whose targets cannot be read."""


def find(path: Path) -> DeviceCode:
    found = DeviceCode()
    with path.open("rb") as file:

        def read(offset: int, size: int) -> bytes:
            file.seek(offset)
            return file.read(size)

        _whole_file(path, read, found)
        parsers = {_FATBIN: _fatbin, _BUNDLE: _bundle, _SPIRV: _spirv}
        for magic, offset in search.offsets(path, *parsers, *_PACKED_BUNDLES):
            if magic in _PACKED_BUNDLES:
                found.opaque = True
                continue
            with suppress(struct.error):  # the magic number occurred by chance, near the end
                parsers[magic](read, offset, found)
    return found


def _whole_file(path: Path, read: Read, found: DeviceCode) -> None:
    head = read(0, _HEAD)
    machine = int.from_bytes(head[18:20], "little") if head.startswith(b"\x7fELF") else None
    if machine == _EM_CUDA and len(head) > 52:
        number = head[49] if head[8] >= 8 else head[48]  # version 8 of the format moved it
        suffix = next((s for s in "af" if search.holds(path, f"sm_{number}{s} ".encode())), "")
        found.architectures.add(f"sm_{number}{suffix}")
    elif machine == _EM_AMDGPU:
        for _, offset in search.offsets(path, b"amdgcn-amd-amdhsa--"):
            found.architectures.update(name.decode() for name in _GFX.findall(read(offset, 64)))
    elif b"\0" not in head[:256] and (ptx := _PTX_HEADER.search(head)):
        found.architectures.add(f"compute_{ptx[3].decode()}")
        found.ptx = int(ptx[1]), int(ptx[2])
    found.whole_file = bool(found.architectures) or head.startswith(_SPIRV)


def _fatbin(read: Read, offset: int, found: DeviceCode) -> None:
    """Each entry's header stays readable when its payload is compressed."""
    (size,) = struct.unpack("<8xQ", read(offset, 16))
    at, end = offset + 16, offset + 16 + size
    architectures, kernel, has_code = set(), None, False
    for _ in range(_MAX_ENTRIES):
        if at >= end:
            break
        kind, header, payload, minor, major, number, flags = struct.unpack(
            "<H2xIQ8xHHI8xQ", read(at, 48)
        )
        if header < 48 or header + payload > min(end - at, 1 << 40):
            break
        suffix = "".join(letter for bit, letter in _SUFFIX_FLAGS.items() if flags & bit)
        if kind == _CUBIN:
            architectures.add(f"sm_{number}{suffix}")
        elif kind == _PTX:
            architectures.add(f"compute_{number}{suffix}")
            found.ptx = max(found.ptx, (major, minor))
        head = read(at + header, min(payload, _HEAD))
        kernel = kernel or _KERNEL.search(head)
        has_code |= kind != _CUBIN or not _is_empty_cubin(head, read(at, header))
        at += header + payload
    if has_code:
        _add(found, Unit(architectures, kernel[1].decode() if kernel else None))


def _is_empty_cubin(payload: bytes, header: bytes) -> bool:
    """When nvcc links, it adds a cubin with no function, for its default architecture."""
    if payload.startswith(b"\x7fELF"):
        return b".text." not in payload and len(payload) < _HEAD
    unpacked_size = int.from_bytes(header[56:64], "little")
    return 0 < unpacked_size < _SMALLEST_KERNEL


def _add(found: DeviceCode, unit: Unit) -> None:
    if unit.architectures:
        found.architectures |= unit.architectures
        found.units.append(unit)


def _bundle(read: Read, offset: int, found: DeviceCode) -> None:
    at = offset + len(_BUNDLE) + 8
    (count,) = struct.unpack("<Q", read(at - 8, 8))
    architectures = set()
    for _ in range(count if count <= _MAX_ENTRIES else 0):
        size, length = struct.unpack("<8xQQ", read(at, 24))
        if length > 256:
            break
        if size and (target := _GFX.search(read(at + 24, length))):
            architectures.add(target[1].decode())
        at += 24 + length
    _add(found, Unit(architectures))


def _spirv(read: Read, offset: int, found: DeviceCode) -> None:
    """A module's capabilities come straight after its header."""
    head = read(offset, 1024)
    minor, major, schema, first = struct.unpack_from("<5xBB9xII", head)
    if (major, schema, first) != (1, 0, _OP_CAPABILITY):
        return
    found.spirv = max(found.spirv, (major, minor))
    for at in range(20, len(head) - 7, 8):
        operation, capability = struct.unpack_from("<II", head, at)
        if operation != _OP_CAPABILITY:
            break
        found.capabilities.add(capability)
