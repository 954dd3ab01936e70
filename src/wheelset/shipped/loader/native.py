"""Calling C functions without importing `ctypes`, which costs more than the rest of the loader."""

from __future__ import annotations

import _ctypes
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_ffi: Any = _ctypes

# Kept before any loader wraps it.
open_library = _ffi.LoadLibrary if sys.platform == "win32" else _ffi.dlopen


class _Word(_ffi._SimpleCData):  # type: ignore[misc]
    _type_ = "q"


class _Function(_ffi.CFuncPtr):  # type: ignore[misc]
    _flags_ = _ffi.FUNCFLAG_CDECL
    _restype_ = _Word


class _System:
    """The library that has the operating system's own functions."""

    _handle = open_library("kernel32" if sys.platform == "win32" else None)


def call(function: str | int, *arguments: int | bytes | bytearray) -> int:
    """Call a system function by name, or any function by address. It may fill a bytearray.

    The result is the whole 64-bit register; mask it if the function returns less.
    """
    target = _Function((function, _System) if isinstance(function, str) else function)
    result: int = target(*map(_argument, arguments))
    return result


def _argument(value: int | bytes | bytearray) -> object:
    if isinstance(value, bytearray):
        return _ffi.byref(_Word.from_buffer(value))
    return _Word(value) if isinstance(value, int) else value
