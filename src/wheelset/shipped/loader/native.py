"""Calling C functions and opening libraries."""

import os
import sys

try:
    import ctypes

    SYSTEM: "ctypes.CDLL | None" = ctypes.CDLL("kernel32" if sys.platform == "win32" else None)
except ImportError:  # a subinterpreter may lack it, and then uses what another one has loaded
    SYSTEM = None


def call(function: "str | int", *arguments: "int | bytes | bytearray") -> int:
    """Call a system function by name, or any by address. It may fill a bytearray.

    The result is the whole 64-bit register; mask it if the function returns less.
    """
    if SYSTEM is None:
        raise OSError("this Python has no ctypes")
    types = [ctypes.c_int64 if isinstance(each, int) else ctypes.c_char_p for each in arguments]
    values = [
        (ctypes.c_char * len(each)).from_buffer(each) if isinstance(each, bytearray) else each
        for each in arguments
    ]
    # This holds the GIL, as an extension's initialisers expect when it is opened. PyPy cannot.
    prototype = getattr(ctypes, "PYFUNCTYPE", ctypes.CFUNCTYPE)(ctypes.c_int64, *types)
    return int(prototype((function, SYSTEM) if isinstance(function, str) else function)(*values))


if sys.platform == "win32":
    from .windows import is_loaded as is_loaded
    from .windows import open_library as open_library
else:

    def open_library(path: str, mode: int) -> None:
        if SYSTEM:
            error = ctypes.CFUNCTYPE(ctypes.c_char_p)(("dlerror", SYSTEM))  # a look-up resets it
            binding = 0 if mode & os.RTLD_LAZY else os.RTLD_NOW
            if not call("dlopen", os.fsencode(path), mode | binding):
                raise OSError(os.fsdecode(error() or path))

    def is_loaded(name: str) -> bool:
        """Whether a library, by its path or by the name that others link to, is in this process."""
        return bool(SYSTEM and call("dlopen", os.fsencode(name), os.RTLD_LAZY | os.RTLD_NOLOAD))
