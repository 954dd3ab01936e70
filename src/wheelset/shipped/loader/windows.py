"""Opening DLLs, and listing the GPUs."""

import ctypes
import os
import sys

assert sys.platform == "win32"

_ADAPTERS = r"SYSTEM\CurrentControlSet\Control\Class\{4d36e968-e325-11ce-bfc1-08002be10318}"
_KERNEL32 = ctypes.WinDLL("kernel32", use_last_error=True)
_KERNEL32.LoadLibraryExW.restype = _KERNEL32.GetModuleHandleW.restype = ctypes.c_void_p


def open_library(path: str, mode: int) -> None:
    # Search beside the DLL and in the usual safe places, as Python does for its own extensions.
    if not _KERNEL32.LoadLibraryExW(path, None, 0x1100 if os.path.isabs(path) else 0x1000):
        raise OSError(f"{path}: {ctypes.FormatError(ctypes.get_last_error())}")


def is_loaded(name: str) -> bool:
    return bool(_KERNEL32.GetModuleHandleW(name))


def display_adapters() -> "list[object]":
    import winreg

    found: list[object] = [os.environ.get("COMPUTERNAME")]
    for index in range(16):
        try:
            with winreg.OpenKey(winreg.HKEY_LOCAL_MACHINE, rf"{_ADAPTERS}\{index:04}") as key:
                for name in ("MatchingDeviceId", "DriverVersion"):
                    found.append(winreg.QueryValueEx(key, name)[0])
        except OSError:
            continue
    return found
