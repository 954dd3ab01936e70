"""Arrays as the operations see them: contiguous memoryviews, or data left on a device."""

from __future__ import annotations

import sys
from math import prod

from . import _cpu

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from ._device import Device

FLOAT32, INT8 = "f", "b"
_TYPE_NAMES = {FLOAT32: "float32", INT8: "int8"}


class DeviceArray:
    """An array in a GPU's memory. Made by `to_device` and by operations on such arrays."""

    def __init__(self, device: Device, shape: tuple[int, ...], format: str) -> None:
        self.device, self.shape, self.format = device, shape, format
        self.nbytes = prod(shape) * (4 if format == FLOAT32 else 1)
        self.buffer = device.allocate(self.nbytes)

    def __repr__(self) -> str:
        return f"<DeviceArray {_TYPE_NAMES[self.format]} {self.shape} on {self.device.name}>"


def empty(shape: tuple[int, ...], format: str = FLOAT32) -> Any:
    """Return an uninitialised memoryview."""
    return memoryview(_cpu.Memory(shape, format))


def from_bytes(data: bytes, shape: tuple[int, ...], format: str = FLOAT32) -> Any:
    """Return a memoryview of any shape, an empty one too, that holds a copy of `data`."""
    result = empty(shape, format)
    if data:
        result.cast("B")[:] = data
    return result


def accept(name: str, array: Any, *formats: str) -> Any:
    """Return an argument as a DeviceArray or a contiguous memoryview, or say what is wrong."""
    if type(array) is DeviceArray and array.format in formats:
        return array
    try:
        view: Any = array if type(array) is DeviceArray else memoryview(array)
    except TypeError:
        raise TypeError(f"{name} must be an array or buffer, not {type(array).__name__}") from None
    format = view.format.lstrip("@=<")
    if format not in formats:
        wanted = " or ".join(_TYPE_NAMES[each] for each in formats)
        found = getattr(array, "dtype", f"buffer format {view.format!r}")
        raise TypeError(f"{name} must hold {wanted}, not {found}")
    if view.c_contiguous and view.format == format:
        return view
    # Strided or unaligned. NumPy gathers its own arrays far faster than memoryview does.
    if is_numpy(array):
        return memoryview(array.astype(format, order="C"))
    return from_bytes(view.tobytes(), view.shape or (), format)


def on_host(array: Any) -> Any:
    """Return an accepted array as a memoryview."""
    if type(array) is not DeviceArray:
        return array
    result = empty(array.shape, array.format)
    if array.nbytes:
        array.device.download(array.buffer, result.cast("B"))
    return result


def is_numpy(array: object) -> bool:
    """Tell a NumPy array without importing NumPy."""
    numpy = sys.modules.get("numpy")
    return numpy is not None and isinstance(array, numpy.ndarray)


def like(model: object, result: Any) -> Any:
    """Give a result the kind of the argument it came from: NumPy in, NumPy out."""
    return sys.modules["numpy"].asarray(result) if is_numpy(model) else result
