"""Group norm, transposed copy and an int8 linear layer, for every CPU and GPU.

Arguments are NumPy arrays, other buffers, or arrays from `to_device`. A result is of the same
kind as `x`; for a plain buffer that is a memoryview.
"""

from __future__ import annotations

import os
from math import prod

from . import _cpu
from ._arrays import FLOAT32, INT8, DeviceArray, accept, from_bytes, like, on_host
from ._dispatch import backends, last_backend, only, place, run, synchronize

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__all__ = [
    "INSTRUCTION_SET",
    "MAX_DEPTH",
    "DeviceArray",
    "backends",
    "group_norm",
    "last_backend",
    "linear_i8",
    "only",
    "quantize",
    "set_threads",
    "synchronize",
    "to_device",
    "to_host",
    "transpose_copy",
]

INSTRUCTION_SET = _cpu.INSTRUCTION_SET
"""What the loaded CPU code was compiled for, such as "avx2"."""

MAX_DEPTH = 2**17
"""The longest row that `linear_i8` takes: the sums of a longer one could overflow 32 bits."""

_ONE, _ZERO = b"\x00\x00\x80\x3f", bytes(4)  # As float32.


def group_norm(x: Any, groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Any:
    """Normalise float32 `x` (batch, channels, ...) in groups of channels, then scale and shift."""
    data = _with_dimensions("x", x, 2)
    batch, channels = data.shape[:2]
    if groups < 1 or channels % groups or groups % 1:
        raise ValueError(f"{channels} channels cannot be divided into {groups} groups")
    if not eps >= 0:
        raise ValueError(f"eps must not be negative, but is {eps}")
    inputs = data, _vector("weight", weight, channels, _ONE), _vector("bias", bias, channels, _ZERO)
    sizes = batch, int(groups), int(channels // groups), prod(data.shape[2:]), float(eps)
    return like(x, run("group_norm", [(data.shape, FLOAT32)], inputs, sizes)[0])


def transpose_copy(x: Any) -> Any:
    """Return a contiguous copy of float32 `x` with its last two axes swapped."""
    data = _with_dimensions("x", x, 2)
    batch, (rows, cols) = data.shape[:-2], data.shape[-2:]
    outputs = [((*batch, cols, rows), FLOAT32)]
    return like(x, run("transpose_copy", outputs, (data,), (prod(batch), rows, cols))[0])


def quantize(x: Any) -> tuple[Any, Any]:
    """Return int8 `q` and one scale for each row of float32 `x`, so that x is near q * scale.

    A row's largest magnitude becomes 127. A row with an infinity or NaN gets the scale NaN.
    """
    data = _with_dimensions("x", x, 1)
    rows, depth = data.shape[:-1], data.shape[-1]
    q, scale = run("quantize", [(data.shape, INT8), (rows, FLOAT32)], (data,), (prod(rows), depth))
    return like(x, q), like(x, scale)


def linear_i8(
    x: Any,
    weight: Any,
    weight_scale: Any,
    bias: Any = None,
    *,
    swiglu: bool = False,
    residual: Any = None,
    gate: Any = None,
) -> Any:
    """Return `y = x @ (weight * weight_scale[:, None]).T + bias`, with `x` quantised on the way.

    `x` is float32 (..., depth) and `weight` is int8 (outputs, depth), as `quantize` makes it.
    With `swiglu`, y becomes `silu(a) * b`, where a and b are the halves of its last axis. With
    `residual`, the result is then `residual + gate * y`; `gate` has one value for each column.
    """
    data, matrix = _with_dimensions("x", x, 1), accept("weight", weight, INT8)
    rows, depth = data.shape[:-1], data.shape[-1]
    if matrix.shape[1:] != (depth,):
        raise ValueError(f"weight must have shape (outputs, {depth}), not {matrix.shape}")
    if depth > MAX_DEPTH:
        raise ValueError(f"rows of {depth} values are too long: the limit is {MAX_DEPTH}")
    products, parts = matrix.shape[0], 2 if swiglu else 1
    if products % parts:
        raise ValueError(f"swiglu needs an even number of rows of weight, not {products}")
    cols = products // parts
    scale = _vector("weight_scale", weight_scale, products, _ONE)
    inputs, shape = [data, matrix, scale, _vector("bias", bias, products, _ZERO)], (*rows, cols)
    if residual is not None:
        inputs += _vector("gate", gate, cols, _ONE), _with_shape("residual", residual, shape)
    elif gate is not None:
        raise ValueError("gate needs a residual")
    sizes = prod(rows), cols, depth, parts
    return like(x, run("linear_i8", [(shape, FLOAT32)], inputs, sizes)[0])


def to_device(x: Any) -> Any:
    """Copy `x` to the best GPU that can hold it. If none can, it stays on the host."""
    return place(accept("x", x, FLOAT32, INT8)) or x


def to_host(x: Any) -> Any:
    """Copy a DeviceArray to a memoryview, which `numpy.asarray` wraps. Other arrays pass."""
    return on_host(x)


def set_threads(count: int) -> None:
    """Set how many CPU threads one call may use. The default is one for each usable core."""
    if count < 1:
        raise ValueError(f"the thread count must be at least 1, not {count}")
    _cpu.set_threads(count)


def _with_dimensions(name: str, array: Any, least: int) -> Any:
    data = accept(name, array, FLOAT32)
    if len(data.shape) < least:
        raise ValueError(f"{name} must have {least} or more dimensions, not shape {data.shape}")
    return data


def _vector(name: str, array: Any, length: int, default: bytes) -> Any:
    if array is None:
        return from_bytes(default * length, (length,))
    return _with_shape(name, array, (length,))


def _with_shape(name: str, array: Any, shape: tuple[int, ...]) -> Any:
    data = accept(name, array, FLOAT32)
    if data.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {data.shape}")
    return data


set_threads(
    len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
)
