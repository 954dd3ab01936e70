"""Calling C functions and opening libraries.

Importing `ctypes` costs more than the rest of the loader, so on CPython this uses `_ctypes`, its
private core. Where that does not work as expected, it uses `ctypes` itself.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Call = Callable[..., int]
    Open = Callable[[str, int], object]

_WINDOWS = sys.platform == "win32"
_SYSTEM: "Any" = "kernel32" if _WINDOWS else None


def _private() -> "tuple[Call, Open]":
    ffi: Any = __import__("_ctypes")
    opener = ffi.LoadLibrary if _WINDOWS else ffi.dlopen

    class Word(ffi._SimpleCData):  # type: ignore[misc]
        _type_ = "q"

    class Function(ffi.CFuncPtr):  # type: ignore[misc]
        # Holding the GIL, as an extension's initialisers expect when it is opened.
        _flags_ = ffi.FUNCFLAG_CDECL | ffi.FUNCFLAG_PYTHONAPI
        _restype_ = Word

    namespace: Any = type(sys.implementation)  # types.SimpleNamespace, without its import
    system = namespace(_handle=opener(_SYSTEM))

    def argument(value: "int | bytes | bytearray") -> object:
        if isinstance(value, bytearray):
            return ffi.byref(Word.from_buffer(value))
        return Word(value) if isinstance(value, int) else value

    def call(function: "str | int", *arguments: "int | bytes | bytearray") -> int:
        target = Function((function, system) if isinstance(function, str) else function)
        return int(target(*map(argument, arguments)))

    call("GetCurrentProcessId" if _WINDOWS else "getpid")
    return call, opener


def _public() -> "tuple[Call, Open]":
    import ctypes

    system, initialise = ctypes.CDLL(_SYSTEM), ctypes.CDLL.__init__

    def call(function: "str | int", *arguments: "int | bytes | bytearray") -> int:
        values = [
            (ctypes.c_char * len(a)).from_buffer(a) if isinstance(a, bytearray) else a
            for a in arguments
        ]
        types = [ctypes.c_int64 if isinstance(a, int) else ctypes.c_char_p for a in arguments]
        prototype: Any = ctypes.CFUNCTYPE(ctypes.c_int64, *types)
        return int(
            prototype((function, system) if isinstance(function, str) else function)(*values)
        )

    def opener(path: str, mode: int) -> object:
        library = object.__new__(ctypes.CDLL)  # past this loader's own hook
        initialise(library, path, **{"winmode" if _WINDOWS else "mode": mode})  # type: ignore[arg-type]
        _kept.append(library)  # PyPy closes a library with its last reference
        return library

    return call, opener


_kept: "list[object]" = []
try:
    call, _open = _private() if sys.implementation.name == "cpython" else _public()
except Exception:
    call, _open = _public()
# `call` takes a system function's name or any function's address, and may fill a bytearray. It
# returns the whole 64-bit register; mask that if the function returns less.

if sys.platform == "win32":

    def open_library(path: str, mode: int) -> None:
        _open(path, mode)

    def is_loaded(name: str) -> bool:
        """Whether a library, by its path or by the name that others link to, is in this process."""
        return bool(call("GetModuleHandleW", f"{name}\0".encode("utf-16-le", "surrogatepass")))

else:

    def open_library(path: str, mode: int) -> None:
        # ctypes adds RTLD_NOW to any mode, but only it gives the error's text.
        if not (mode & os.RTLD_LAZY and call("dlopen", os.fsencode(path), mode)):
            _open(path, mode)

    def is_loaded(name: str) -> bool:
        """Whether a library, by its path or by the name that others link to, is in this process."""
        return bool(call("dlopen", os.fsencode(name), os.RTLD_LAZY | os.RTLD_NOLOAD))
