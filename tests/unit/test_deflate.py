"""Members that are compressed in parallel are ordinary zip members."""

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
