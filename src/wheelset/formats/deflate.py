"""Writing zip members quickly: compressed on every core as pigz does, or copied as they are.

The bytes are the same on any number of cores, and on any CPU.
"""

import struct
import zipfile
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import cast

from zlib_ng import zlib_ng

from wheelset.system import host

# zlib-ng has zlib's interface, and is two to three times as fast.
vars(zipfile).update(zlib=zlib_ng, crc32=zlib_ng.crc32)

Error = cast(type[Exception], zlib_ng.error)
LEVEL = 7
"""Within 1% of the size that zlib gives by default."""
BLOCK = 1 << 18
_WINDOW = 1 << zlib_ng.MAX_WBITS
_LOCAL_HEADER = struct.Struct("<26xHH")


def write(archive: zipfile.ZipFile, member: zipfile.ZipInfo, blocks: Iterable[bytes]) -> None:
    """Add a member whose `file_size` and `CRC` are set."""
    _write_deflated(archive, member, _stream(blocks))


def copy(
    archive: zipfile.ZipFile, member: zipfile.ZipInfo, path: Path, twin: zipfile.ZipInfo
) -> None:
    """Add a member that the archive at `path` has deflated already, as `twin`."""
    with path.open("rb") as file:
        file.seek(twin.header_offset)
        file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), 1)
        sizes = (min(left, 4 * BLOCK) for left in range(twin.compress_size, 0, -4 * BLOCK))
        _write_deflated(archive, member, map(file.read, sizes))


def _write_deflated(
    archive: zipfile.ZipFile, member: zipfile.ZipInfo, stream: Iterable[bytes]
) -> None:
    """zipfile takes no compressed data, so write a stored member, and then correct its header."""
    size, checksum = member.file_size, member.CRC
    is_zip64 = size * 1.05 > zipfile.ZIP64_LIMIT
    member.compress_type = zipfile.ZIP_STORED
    with archive.open(member, "w", force_zip64=is_zip64) as out:
        out.writelines(stream)
    member.compress_type, member.file_size, member.CRC = zipfile.ZIP_DEFLATED, size, checksum
    assert archive.fp
    end = archive.fp.tell()
    archive.fp.seek(member.header_offset)
    archive.fp.write(member.FileHeader(is_zip64))
    archive.fp.seek(end)


def _stream(blocks: Iterable[bytes]) -> Iterator[bytes]:
    pending: deque[Future[bytes]] = deque()
    cores, before = host.cores(), b""
    with ThreadPoolExecutor(cores) as pool:
        for block in blocks:
            pending.append(pool.submit(_compress, block, before, zlib_ng.Z_SYNC_FLUSH))
            before = block[-_WINDOW:]
            if len(pending) > 4 * cores:
                yield pending.popleft().result()
        yield from (each.result() for each in pending)
    yield _compress(b"", b"", zlib_ng.Z_FINISH)


def _compress(block: bytes, before: bytes, flush: int) -> bytes:
    compressor = zlib_ng.compressobj(LEVEL, wbits=-zlib_ng.MAX_WBITS, zdict=before)
    return compressor.compress(block) + compressor.flush(flush)
