"""One probe per API, at the driver's C interface, and what they share. They run only in children.

In each, `devices(library)` lists devices in the API's own order, with the keys of docs/gpu.md.
`FEATURES` (unless devices name their own) and `LIMITS` hold the names that it can report.
"""

from __future__ import annotations

import ctypes
import struct
from typing import Any


class DriverError(Exception):
    def __init__(self, message: str, transient: bool = False) -> None:
        super().__init__(message)
        self.transient = transient


class Buffer:
    """Zeroed memory for a driver to fill."""

    def __init__(self, size: int = 8) -> None:
        self._as_parameter_ = ctypes.create_string_buffer(size)
        self.address = ctypes.addressof(self._as_parameter_)

    def put(self, layout: str, *values: int) -> Buffer:
        struct.pack_into(layout, self._as_parameter_, 0, *values)
        return self

    def numbers(self, layout: str, offset: int = 0) -> list[int]:
        return list(struct.unpack_from(layout, self._as_parameter_, offset))

    def number(self, layout: str = "I", offset: int = 0) -> int:
        return self.numbers(layout, offset)[0]

    def limit(self, layout: str, offset: int = 0) -> int | list[int]:
        """A number, or a list for a layout such as `3I`."""
        return self.numbers(layout, offset) if len(layout) > 1 else self.number(layout, offset)

    def count(self) -> int:
        if self.number() > 4096:  # devices, extensions or queues
            raise DriverError(f"the driver gave an impossible count, {self.number()}")
        return self.number()

    def text(self, offset: int = 0, size: int | None = None) -> str:
        raw = bytes(memoryview(self._as_parameter_)[offset:][:size])
        return raw.partition(b"\0")[0].decode(errors="replace").strip()


class Library:
    """A driver's functions. Their arguments are buffers, bytes and integers of up to 64 bits."""

    def __init__(self, name: str) -> None:
        try:
            self._library = ctypes.CDLL(name)
        except OSError as error:
            raise DriverError(f"the driver cannot be loaded: {error}") from None
        self._name = name
        self.errors: dict[int, str] = {}
        """The meaning of each status that users meet."""
        self.transient: tuple[int, ...] = ()
        """The statuses of faults that may go away by themselves."""

    def has(self, function: str) -> bool:
        return hasattr(self._library, function)

    def call(
        self, function: str, *arguments: int | bytes | Buffer, result: Any = ctypes.c_int
    ) -> Any:
        if not self.has(function):
            raise DriverError(
                f"the driver is too old or incomplete: {self._name} has no {function}"
            )
        types = [ctypes.c_uint64 if isinstance(a, int) else ctypes.c_void_p for a in arguments]
        return ctypes.CFUNCTYPE(result, *types)((function, self._library))(*arguments)

    def require(self, function: str, *arguments: int | bytes | Buffer) -> None:
        """Call a function that returns zero for success."""
        status = self.call(function, *arguments)
        if status:
            meaning = self.errors.get(status, "the driver failed")
            raise DriverError(f"{meaning} ({function} returned {status})", status in self.transient)
