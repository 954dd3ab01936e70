"""OpenCL through pyopencl. Only queries of OpenCL 1.2 are made, whatever the platform claims."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyopencl as cl
from pyopencl.tools import ImmediateAllocator, MemoryPool

from ._device import Device, Layout

MAX_THREADS, MIN_THREADS = 256, 16
TOO_MANY_THREADS = cl.status_code.INVALID_WORK_GROUP_SIZE, cl.status_code.INVALID_WORK_ITEM_SIZE


class Gpu(Device):
    """The backend's best device."""

    max_blocks = (2**31 - 1) // MAX_THREADS  # Some devices count a grid's threads in 32 bits.

    def __init__(self, backend: Any) -> None:
        super().__init__(backend.name)
        self._device = _find(backend.devices[0])
        self.max_bytes = self._device.max_mem_alloc_size
        self._queue = cl.CommandQueue(cl.Context([self._device]))
        self._pool = MemoryPool(ImmediateAllocator(self._queue))
        self._source = Path(backend.path(f"{__package__}/opencl/kernels.cl")).read_text("ascii")
        self._build(MAX_THREADS)

    def _build(self, threads: int) -> None:
        """Compile for the largest block, up to `threads`, that the device and each kernel allow."""
        limit = min(threads, self._device.max_work_group_size, self._device.max_work_item_sizes[0])
        if limit < MIN_THREADS:
            raise RuntimeError(f"{self._device.name} runs no block of {MIN_THREADS} threads")
        threads = 1 << limit.bit_length() - 1
        program = cl.Program(self._queue.context, self._source)
        with warnings.catch_warnings():  # pyopencl warns of any log, and some drivers always log.
            warnings.simplefilter("ignore", cl.CompilerWarning)
            program.build([f"-DTHREADS={threads}u"])
        kernels = {kernel.function_name: kernel for kernel in program.all_kernels()}
        limit = min(map(self._kernel_limit, kernels.values()))
        if limit < threads:
            self._build(limit)
        else:
            self.threads, self._kernels = threads, kernels

    def _kernel_limit(self, kernel: Any) -> int:
        """A kernel that needs many registers allows smaller blocks than its device does."""
        query = cl.kernel_work_group_info.WORK_GROUP_SIZE
        return int(kernel.get_work_group_info(query, self._device))

    def _run_whole(
        self, op: str, outputs: Sequence[Layout], inputs: Sequence[Any], sizes: Sequence[Any]
    ) -> list[Any]:
        with self.scope:
            while True:
                try:
                    return super()._run_whole(op, outputs, inputs, sizes)
                except cl.Error as error:
                    if error.code not in TOO_MANY_THREADS:
                        raise
                self._build(self.threads // 2)  # The driver refused a size that it had promised.

    def _allocate(self, size: int) -> Any:
        with _plain_memory_errors():
            if size > self.max_bytes // 2:  # The pool rounds sizes up, perhaps past the limit.
                return cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE, size)
            return self._pool.allocate(size)

    def _upload(self, buffer: Any, data: memoryview) -> None:
        with _plain_memory_errors():
            cl.enqueue_copy(self._queue, buffer, data)

    def _download(self, buffer: Any, data: memoryview) -> None:
        with _plain_memory_errors():
            cl.enqueue_copy(self._queue, data, buffer)

    def _dispatch(self, kernel: str, blocks: int, buffers: Sequence[Any], sizes: bytes) -> None:
        function = self._kernels[kernel]
        for position, argument in enumerate((*buffers, sizes)):
            function.set_arg(position, argument)
        grid, block = (blocks * self.threads,), (self.threads,)
        with _plain_memory_errors():
            cl.enqueue_nd_range_kernel(self._queue, function, grid, block)

    def _wait(self) -> None:
        self._queue.finish()


def _find(wanted: Any) -> Any:
    """pyopencl has its own ICD loader, which may number the devices unlike the system's."""
    devices = []
    for platform in cl.get_platforms():
        with suppress(cl.Error):  # A platform without devices says so with an error.
            devices += platform.get_devices()
    namesakes = [
        i for i, device in enumerate(devices) if device.name.strip() == wanted.name.strip()
    ]
    if not namesakes:
        raise RuntimeError(f"pyopencl does not see {wanted.name}")
    return devices[wanted.index if wanted.index in namesakes else namesakes[0]]


@contextmanager
def _plain_memory_errors() -> Iterator[None]:
    """Drivers allocate late, so any call can run out; pyopencl's MemoryError is not Python's."""
    try:
        yield
    except cl.Error as error:
        if error.what.is_out_of_memory():
            raise MemoryError(str(error)) from error
        raise
