from msgpack import _cmsgpack

RECORDS = [{"id": n, "score": n / 7, "name": f"row {n}"} for n in range(5000)]


def check():
    packed = _cmsgpack.Packer().pack(RECORDS[:20])
    assert _cmsgpack.unpackb(packed) == RECORDS[:20]
    return {"bytes": list(packed)}


def benchmark():
    packer = _cmsgpack.Packer()
    packed = packer.pack(RECORDS)
    return {"pack": lambda: packer.pack(RECORDS), "unpack": lambda: _cmsgpack.unpackb(packed)}
