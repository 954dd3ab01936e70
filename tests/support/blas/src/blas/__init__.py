import ctypes
import pathlib

library = ctypes.CDLL(str(pathlib.Path(__file__).with_name("libblas.so")))
library.device.restype = ctypes.c_char_p
library.doubled_sum.restype = ctypes.c_float


def doubled_sum(values):
    return library.doubled_sum((ctypes.c_float * len(values))(*values), len(values))
