"""The operations as kernel launches, written once for every GPU API."""

from __future__ import annotations

import struct
import threading
from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import lru_cache
from typing import Any

from . import _split
from ._arrays import DeviceArray, on_host

Layout = tuple[tuple[int, ...], str]  # A shape and a buffer format.

ROW_BYTES = 64  # The linear kernels step through rows of bytes in pieces of this size.
MIN_CHUNK, MAX_CHUNKS = 4096, 512  # How group norm cuts a span.
# The part of the product that a block makes, in the linear kernels that use matrix units.
TILES = {"linear_mma": (128, 128), "linear_coopmat": (128, 128), "linear_coopmat2": (128, 256)}


class Device(ABC):
    """One open GPU. A subclass gives memory and launches; any error of theirs means fallback."""

    threads = 128  # In a block.
    index_format = "Q"  # The kernels' type Index, for `struct`.
    max_blocks: int  # In one launch.
    max_bytes: int  # In one buffer.

    def __init__(self, name: str) -> None:
        self.name = name
        self.tiers = ["linear"]  # The kernels that can serve linear_i8 here, best first.
        self.scope: AbstractContextManager[Any] = threading.RLock()  # Entered around all use.

    @abstractmethod
    def _allocate(self, size: int) -> Any:
        """Return a buffer that frees itself, or raise MemoryError."""

    @abstractmethod
    def _upload(self, buffer: Any, data: memoryview) -> None: ...

    @abstractmethod
    def _download(self, buffer: Any, data: memoryview) -> None: ...

    @abstractmethod
    def _dispatch(self, kernel: str, blocks: int, buffers: Sequence[Any], sizes: bytes) -> None:
        """Start a kernel after all that came before, without waiting for it."""

    @abstractmethod
    def _wait(self) -> None: ...

    def allocate(self, size: int) -> Any:
        """Return a buffer of whole words, since the kernels read no less."""
        if size > self.max_bytes:
            raise MemoryError(f"{self.name} allows buffers of {self.max_bytes} bytes, not {size}")
        return self._allocate(size + -size % 4 or 4)

    def hold(self, array: Any) -> DeviceArray:
        """Return the array on this device, copying it if it is elsewhere."""
        if type(array) is DeviceArray and array.device is self:
            return array
        with self.scope:
            copy = DeviceArray(self, array.shape, array.format)
            if copy.nbytes:
                self._upload(copy.buffer, on_host(array).cast("B"))
        return copy

    def download(self, buffer: Any, data: memoryview) -> None:
        """Fill `data` from a buffer."""
        with self.scope:
            self._download(buffer, data)

    def synchronize(self) -> None:
        """Wait for every launch."""
        with self.scope:
            self._wait()

    def run(
        self, op: str, outputs: Sequence[Layout], inputs: Sequence[Any], sizes: Sequence[Any]
    ) -> list[Any]:
        """Run an operation, in parts if it does not fit. Results of parts end on the host."""
        try:
            return self._run_whole(op, outputs, inputs, sizes)
        except MemoryError:
            if not _split.possible(op, sizes):
                raise
        # Outside the handler, whose traceback would keep the failed attempt's buffers alive.
        return _split.run_halves(self.run, op, outputs, inputs, sizes)

    def _run_whole(
        self, op: str, outputs: Sequence[Layout], inputs: Sequence[Any], sizes: Sequence[Any]
    ) -> list[Any]:
        with self.scope:
            results = [DeviceArray(self, *layout) for layout in outputs]
            buffers = [array.buffer for array in (*results, *map(self.hold, inputs))]
            getattr(self, f"_{op}")(buffers, *sizes)
            return results if type(inputs[0]) is DeviceArray else list(map(on_host, results))

    def _launch(self, kernel: str, blocks: int, buffers: Sequence[Any], *sizes: float) -> None:
        for count, packed in _launches(blocks, self.max_blocks, self.index_format, *sizes):
            self._dispatch(kernel, count, buffers, packed)

    def _group_norm(
        self, buffers: list[Any], batch: int, groups: int, channels: int, pixels: int, eps: float
    ) -> None:
        span = channels * pixels
        chunk = MIN_CHUNK * ceil_div(span, MIN_CHUNK * MAX_CHUNKS)
        chunks = ceil_div(span, chunk)
        blocks = batch * groups * chunks
        partial = self.allocate(8 * blocks)
        self._launch("moments", blocks, (partial, buffers[1]), span, chunks, chunk)
        sizes = span, chunks, chunk, groups, pixels, eps
        self._launch("normalise", blocks, (*buffers, partial), *sizes)

    def _transpose_copy(self, buffers: list[Any], batch: int, rows: int, cols: int) -> None:
        tiles = batch * ceil_div(rows, 64) * ceil_div(cols, 64)
        self._launch("transpose_tiles", tiles, buffers, rows, cols)

    def _quantize(self, buffers: list[Any], rows: int, depth: int) -> None:
        q, scale, x = buffers
        words = ceil_div(depth, 4)
        padded = self.allocate(4 * rows * words) if depth % 4 else q
        self._launch("quantize", rows, (padded, scale, x), depth, words)
        if padded is not q:
            self._resize_rows(q, padded, rows, 4 * words, depth)

    def _linear_i8(self, buffers: list[Any], rows: int, cols: int, depth: int, parts: int) -> None:
        result, x, weight, weight_scale, bias, *gated = buffers
        length, products = ROW_BYTES * ceil_div(depth, ROW_BYTES), parts * cols
        q, scale = self.allocate(rows * length), self.allocate(4 * rows)
        self._launch("quantize", rows, (q, scale, x), depth, length // 4)
        padded = weight if length == depth else self.allocate(products * length)
        if padded is not weight:
            self._resize_rows(padded, weight, products, depth, length)
        for kernel in self.tiers:
            height, width = TILES.get(kernel) or (self.threads // 2, 64)
            is_regular = rows >= height and products >= width and not (cols % 4 or length % height)
            if is_regular or kernel != "linear_coopmat2":  # That one checks no edge.
                break
        blocks = ceil_div(rows, height) * ceil_div(products, width)
        arrays = result, q, padded, scale, weight_scale, bias, *(gated or (bias, bias))
        self._launch(kernel, blocks, arrays, rows, cols, length // 4, parts - 1, len(gated) // 2)

    def _resize_rows(self, target: Any, source: Any, rows: int, old: int, new: int) -> None:
        blocks = ceil_div(rows * new, 4 * self.threads)
        self._launch("resize_rows", blocks, (target, source), rows, old, new)


def ceil_div(count: int, size: int) -> int:
    """Return how many pieces of `size` cover `count`."""
    return -(-count // size)


@lru_cache(maxsize=1024, typed=True)
def _launches(blocks: int, limit: int, index: str, *sizes: float) -> list[tuple[int, bytes]]:
    """Divide a grid into launches, each with the kernel's struct: its first block, then sizes."""
    fields = "".join("f" if isinstance(size, float) else index for size in sizes)
    layout = struct.Struct(f"{index}{fields}0{index}")  # Padded as in C.
    starts = range(0, blocks, limit)
    return [(min(blocks - first, limit), layout.pack(first, *sizes)) for first in starts]
