"""Members that are compressed in parallel are ordinary zip members."""

import hashlib
import random
import struct
import zipfile
import zlib

import pytest

from wheelset.formats import deflate, wheels
from wheelset.system import host


@pytest.mark.parametrize("size", [2 * deflate.BLOCK + 1, 3 * deflate.BLOCK, 3_000_017])
@pytest.mark.parametrize("zip64_limit", [zipfile.ZIP64_LIMIT, 1000])
def test_both_headers_describe_the_content(size, zip64_limit, tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", zip64_limit)
    content = (random.Random(size).randbytes(20_000) * 200)[:size]
    paths = {cores: tmp_path / f"{cores}.whl" for cores in (1, 5)}
    for cores, path in paths.items():
        monkeypatch.setattr(host, "cores", lambda cores=cores: cores)
        wheels.pack(path, {"big": content, "small": b"x", "a-1.dist-info/WHEEL": b""})
    packed = paths[1].read_bytes()
    assert packed == paths[5].read_bytes()
    assert len(packed) < 1.1 * len(zlib.compress(content)) + 1000

    with zipfile.ZipFile(paths[1]) as archive:
        assert (archive.read("big"), archive.read("small")) == (content, b"x")
        member = archive.getinfo("big")
    # Streaming installers, such as uv, read the local header and not the directory.
    method, checksum, *sizes = struct.unpack_from("<8xH4x3I", packed, member.header_offset)
    if zip64_limit < size:
        sizes = struct.unpack_from("<2Q", packed, member.header_offset + 30 + len("big") + 4)[::-1]
    assert (method, checksum) == (zipfile.ZIP_DEFLATED, zlib.crc32(content))
    assert list(sizes) == [member.compress_size, size]


def foreign_wheel(path, content, level, recorded=None):
    """As another tool packs it. Its streams differ from ours, which end in a flushed block."""
    digest = wheels.record_hash(hashlib.sha256(recorded or content).digest())
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=level) as archive:
        archive.writestr("big", content)
        archive.writestr("a-1.dist-info/WHEEL", "")
        archive.writestr("a-1.dist-info/RECORD", f"big,{digest},{len(content)}\n")
    return path


def packed_size(path, name, content):
    with zipfile.ZipFile(path) as archive:
        assert archive.testzip() is None and archive.read(name) == content
        return archive.getinfo(name).compress_size


CONTENT = bytes(random.Random(0).choices(b"abcd", k=4 * deflate.BLOCK + 5))


def test_a_member_that_is_compressed_already_is_copied(tmp_path):
    original, out = foreign_wheel(tmp_path / "a.whl", CONTENT, 1), tmp_path / "out.whl"
    wheels.pack(out, {"moved": CONTENT, "a-1.dist-info/WHEEL": b""}, reuse=[original])
    assert packed_size(out, "moved", CONTENT) == packed_size(original, "big", CONTENT)
    wheels.recompress(foreign_wheel(tmp_path / "stored.whl", CONTENT, 0), out, original)
    assert packed_size(out, "big", CONTENT) == packed_size(original, "big", CONTENT)


@pytest.mark.parametrize(("held", "level"), [(CONTENT[::-1], 1), (CONTENT, 0)], ids=["stale", "0"])
def test_a_member_with_a_stale_record_or_no_compression_is_not_copied(tmp_path, held, level):
    original, out = foreign_wheel(tmp_path / "a.whl", held, level, CONTENT), tmp_path / "out.whl"
    wheels.pack(out, {"big": CONTENT, "a-1.dist-info/WHEEL": b""}, reuse=[original])
    assert packed_size(out, "big", CONTENT) < packed_size(original, "big", held)
