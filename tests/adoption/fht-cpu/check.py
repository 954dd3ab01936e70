import fht_cpu
import numpy as np


def check():
    return {"fht": fht_cpu.fht(np.arange(256, dtype=np.float32)).tolist()}


def benchmark():
    data = np.zeros(1 << 14, dtype=np.float32)
    return {"fht": lambda: fht_cpu.fht(data)}
