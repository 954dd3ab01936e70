import bottleneck as bn
import numpy as np


def series(length):
    return np.sin(np.arange(length) * 0.3)


def check():
    data = series(101)
    return {
        "move_std": bn.move_std(data, 7)[6:].tolist(),
        "reductions": [bn.nanmean(data), bn.nanvar(data), bn.median(data)],
    }


def benchmark():
    floats = series(500_000)
    integers = (floats * 1000).astype(np.int32)
    return {"move_std": lambda: bn.move_std(floats, 50), "nanmax": lambda: bn.nanmax(integers)}
