import fht_cpu
import numpy as np


def check():
    return {"fht": fht_cpu.fht(np.arange(256, dtype=np.float32)).tolist()}
