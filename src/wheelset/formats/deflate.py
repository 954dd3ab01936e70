"""Compressing one zip member on every core, as pigz does. The bytes are the same on any number."""

import zipfile
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

from wheelset.system import host

BLOCK = 1 << 18
_WINDOW = 1 << zlib.MAX_WBITS


def write(archive: zipfile.ZipFile, member: zipfile.ZipInfo, blocks: Iterable[bytes]) -> None:
    """Add a member whose `file_size` is set. zipfile takes no data that is compressed already, so
    the stream is written as a stored member, and its header is then put right."""
    size, checksum = member.file_size, 0

    def summed() -> Iterator[bytes]:
        nonlocal checksum
        for block in blocks:
            checksum = zlib.crc32(block, checksum)
            yield block

    is_zip64 = size * 1.05 > zipfile.ZIP64_LIMIT
    member.compress_type = zipfile.ZIP_STORED
    with archive.open(member, "w", force_zip64=is_zip64) as out:
        out.writelines(_stream(summed()))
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
            pending.append(pool.submit(_compress, block, before, zlib.Z_SYNC_FLUSH))
            before = block[-_WINDOW:]
            if len(pending) > 4 * cores:
                yield pending.popleft().result()
        yield from (each.result() for each in pending)
    yield _compress(b"", b"", zlib.Z_FINISH)


def _compress(block: bytes, before: bytes, flush: int) -> bytes:
    compressor = zlib.compressobj(wbits=-zlib.MAX_WBITS, zdict=before)
    return compressor.compress(block) + compressor.flush(flush)
