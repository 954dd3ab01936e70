"""Opening DLLs."""

import ctypes
import os
import sys

assert sys.platform == "win32"

_KERNEL32 = ctypes.WinDLL("kernel32", use_last_error=True)
_KERNEL32.LoadLibraryExW.restype = _KERNEL32.GetModuleHandleW.restype = ctypes.c_void_p


def open_library(path: str, mode: int) -> None:
    # Search beside the DLL and in the usual safe places, as Python does for its own extensions.
    if not _KERNEL32.LoadLibraryExW(path, None, 0x1100 if os.path.isabs(path) else 0x1000):
        raise OSError(f"{path}: {ctypes.FormatError(ctypes.get_last_error())}")


def is_loaded(name: str) -> bool:
    return bool(_KERNEL32.GetModuleHandleW(name))
