"""CUDA and ROCm: prebuilt kernels, run through cupy on the default stream."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

import cupy
import numpy

from ._device import Device

FILES = {"cuda": "kernels.fatbin", "rocm": "kernels.hsaco"}


class Gpu(Device):
    """The backend's best device."""

    def __init__(self, backend: Any) -> None:
        super().__init__(backend.name)
        self._device = cupy.cuda.Device(backend.devices[0].index)
        self.scope = _Scope(self._device)
        with self.scope:
            limits = cupy.cuda.runtime.getDeviceProperties(self._device.id)
            self.max_bytes, self.max_blocks = limits["totalGlobalMem"], limits["maxGridSize"][0]
            if self.name == "rocm":  # HIP also counts a grid's threads in 32 bits.
                self.max_blocks = min(self.max_blocks, (2**32 - 1) // self.threads)
            path = backend.path(f"{__package__}/{self.name}/{FILES[self.name]}")
            self._kernel = cache(cupy.RawModule(path=str(path)).get_function)
            with suppress(cupy.cuda.driver.CUDADriverError):  # Only code for sm_80 and up has it.
                self._kernel("linear_mma")
                self.tiers.insert(0, "linear_mma")

    def _allocate(self, size: int) -> Any:
        return cupy.cuda.alloc(size)  # Pooled. Its OutOfMemoryError is a MemoryError.

    def _upload(self, buffer: Any, data: memoryview) -> None:
        buffer.copy_from_host(numpy.asarray(data).ctypes.data, len(data))

    def _download(self, buffer: Any, data: memoryview) -> None:
        buffer.copy_to_host(numpy.asarray(data).ctypes.data, len(data))

    def _dispatch(self, kernel: str, blocks: int, buffers: Sequence[Any], sizes: bytes) -> None:
        self._kernel(kernel)((blocks,), (self.threads,), (*buffers, _by_value(sizes)))

    def _wait(self) -> None:
        cupy.cuda.Stream.null.synchronize()


class _Scope:
    """Selects our device and stream, then restores those of a caller who also uses cupy."""

    def __init__(self, device: Any) -> None:
        self._device, self._stream = device, cupy.cuda.Stream.null

    def __enter__(self) -> None:
        self._device.__enter__()
        self._stream.__enter__()

    def __exit__(self, *exception: object) -> None:
        self._stream.__exit__(*exception)
        self._device.__exit__(*exception)


@lru_cache(maxsize=1024)
def _by_value(data: bytes) -> Any:
    """cupy passes a NumPy array of one item as a struct."""
    return numpy.frombuffer(data, f"V{len(data)}").copy()
