"""Changing the names in a Mach-O file on any system, as `install_name_tool` and `codesign` would.

Only the load commands and the hashes of the ad hoc signature are written, and nothing moves.
"""

import hashlib
import mmap
import struct
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from wheelset.system.errors import BuildError

_HEADER = 32
_SEGMENT, _SIGNATURE, _RPATH = 0x19, 0x1D, 0x8000001C
_ID = 0xD
_LINKS = (0xC, 0x20, 0x80000018, 0x8000001F, 0x80000023)  # plain, lazy, weak, re-exported, upward
_CODE_DIRECTORY, _AD_HOC = 0xFADE0C02, 0x2
_DIRECTORY = struct.Struct(">2I12xIBBxB")
_HASHES = {1: "sha1", 2: "sha256", 3: "sha256", 4: "sha384"}


def edit(
    path: Path, *, own_name: str | None, needed: Mapping[str, str], search_paths: Sequence[str]
) -> None:
    """Set a file's install name and search paths, and rename the libraries that it needs."""
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        for start in _images(data):
            old = list(_commands(data, start))
            new = []
            for kind, command in old:
                if kind == _ID and own_name:
                    new.append(_named(command, own_name))
                elif kind in _LINKS and _name(command) in needed:
                    new.append(_named(command, needed[_name(command)]))
                elif kind != _RPATH:
                    new.append(command)
            blank = struct.pack("<3I", _RPATH, 0, 12)
            new += [_named(blank, entry) for entry in dict.fromkeys(search_paths)]

            size = sum(map(len, new))
            if _HEADER + size > _first_section(old):
                raise BuildError(
                    f"{path.name} has no room for longer library names; "
                    "link it with -Wl,-headerpad_max_install_names"
                )
            written = b"".join(new).ljust(sum(len(command) for _, command in old), b"\0")
            struct.pack_into("<2I", data, start + 16, len(new), size)
            data[start + _HEADER : start + _HEADER + len(written)] = written
            # Apple silicon kills a process over one page with the wrong hash.
            for ad_hoc, slot, digest in _page_hashes(data, start, _HEADER + len(written)):
                if not ad_hoc:
                    raise BuildError(
                        f"{path.name} is signed with a certificate, and its library names must "
                        "change; sign it ad hoc (`codesign --force --sign -`)"
                    )
                data[slot] = digest


def _images(data: mmap.mmap) -> list[int]:
    """Where the file of each architecture starts."""
    magic, count = struct.unpack_from(">2I", data)
    if magic != 0xCAFEBABE:
        return [0]
    return [struct.unpack_from(">I", data, 16 + 20 * index)[0] for index in range(count)]


def _commands(data: mmap.mmap, start: int) -> Iterator[tuple[int, bytes]]:
    position = start + _HEADER
    for _ in range(struct.unpack_from("<I", data, start + 16)[0]):
        kind, size = struct.unpack_from("<2I", data, position)
        yield kind, data[position : position + size]
        position += size


def _name(command: bytes) -> str:
    return command[struct.unpack_from("<I", command, 8)[0] :].partition(b"\0")[0].decode()


def _named(command: bytes, name: str) -> bytes:
    body = command[8 : struct.unpack_from("<I", command, 8)[0]] + name.encode()
    body += bytes(8 - len(body) % 8)
    return command[:4] + struct.pack("<I", 8 + len(body)) + body


def _first_section(commands: Sequence[tuple[int, bytes]]) -> int:
    """The offset up to which load commands may grow."""
    offsets: list[int] = [
        struct.unpack_from("<I", command, section + 48)[0]
        for kind, command in commands
        if kind == _SEGMENT
        for section in range(72, len(command), 80)
    ]
    return min(filter(None, offsets), default=0)


def is_signed(path: Path, start: int) -> bool:
    """Whether the image at `start` has a code signature with the hashes of its present pages."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        try:
            pages = [data[slot] == digest for _, slot, digest in _page_hashes(data, start)]
        except (struct.error, KeyError):
            return False
    return bool(pages) and all(pages)


def _page_hashes(
    data: mmap.mmap, start: int, end: int | None = None
) -> Iterator[tuple[bool, slice, bytes]]:
    """For each page before `end`: whether it is signed ad hoc, where its hash is, and its hash."""
    for command in [command for kind, command in _commands(data, start) if kind == _SIGNATURE]:
        signature = start + struct.unpack_from("<I", command, 8)[0]
        for index in range(struct.unpack_from(">I", data, signature + 8)[0]):
            blob = signature + struct.unpack_from(">I", data, signature + 16 + 8 * index)[0]
            if struct.unpack_from(">I", data, blob)[0] != _CODE_DIRECTORY:
                continue
            flags, first, limit, size, kind, shift = _DIRECTORY.unpack_from(data, blob + 12)
            page = 1 << shift if shift else max(limit, 1)
            for number, offset in enumerate(range(0, end or min(limit, len(data)), page)):
                contents = data[start + offset : start + min(offset + page, limit)]
                digest = hashlib.new(_HASHES[kind], contents).digest()[:size]
                slot = blob + first + number * size
                yield bool(flags & _AD_HOC), slice(slot, slot + size), digest
