"""Calling C functions and opening libraries."""

import os
import sys

try:
    import ctypes

    _SYSTEM: "ctypes.CDLL | None" = ctypes.CDLL("kernel32" if sys.platform == "win32" else None)
except ImportError:  # a subinterpreter may lack it, and then uses what another one has loaded
    _SYSTEM = None


def call(function: "str | int", *arguments: "int | bytes | bytearray") -> int:
    """Call a system function by name, or any by address. It may fill a bytearray.

    The result is the whole 64-bit register; mask it if the function returns less.
    """
    if _SYSTEM is None:
        raise OSError("this Python has no ctypes")
    types = [ctypes.c_int64 if isinstance(each, int) else ctypes.c_char_p for each in arguments]
    values = [
        (ctypes.c_char * len(each)).from_buffer(each) if isinstance(each, bytearray) else each
        for each in arguments
    ]
    if sys.platform == "win32":
        prototype = ctypes.CFUNCTYPE(ctypes.c_int64, *types, use_last_error=True)
    else:  # holding the GIL, as an extension's initialisers expect when it is opened
        prototype = getattr(ctypes, "PYFUNCTYPE", ctypes.CFUNCTYPE)(ctypes.c_int64, *types)
    return int(prototype((function, _SYSTEM) if isinstance(function, str) else function)(*values))


if sys.platform == "win32":

    def open_library(path: str, mode: int) -> None:
        # Search beside the DLL and in the usual safe places, as Python does for its own extensions.
        flags = 0x1100 if os.path.isabs(path) else 0x1000
        if _SYSTEM and not call("LoadLibraryExW", _wide(path), 0, flags):
            raise OSError(f"{path}: {ctypes.FormatError(ctypes.get_last_error())}")

    def is_loaded(name: str) -> bool:
        return bool(_SYSTEM and call("GetModuleHandleW", _wide(name)))

    def _wide(text: str) -> bytes:
        return f"{text}\0".encode("utf-16-le", "surrogatepass")

else:

    def open_library(path: str, mode: int) -> None:
        if _SYSTEM:
            error = ctypes.CFUNCTYPE(ctypes.c_char_p)(("dlerror", _SYSTEM))  # a look-up resets it
            binding = 0 if mode & os.RTLD_LAZY else os.RTLD_NOW
            if not call("dlopen", os.fsencode(path), mode | binding):
                raise OSError(os.fsdecode(error() or path))

    def is_loaded(name: str) -> bool:
        """Whether a library, by its path or by the name that others link to, is in this process."""
        return bool(_SYSTEM and call("dlopen", os.fsencode(name), os.RTLD_LAZY | os.RTLD_NOLOAD))
