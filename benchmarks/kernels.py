"""Time the reference package's operations beside their peers, and print one JSON row for each.

Needs the installed `wheelset-kernels`, NumPy and torch. The GPU rows also need the CUDA backend
and a CUDA build of torch, and the Vulkan rows that backend as well; rows that cannot be measured
are named on stderr. Both sides allocate their result, and GPU data stays on the device.
"""

from __future__ import annotations

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
import wheelset_kernels as kernels
from measure import row

Call = Callable[[], object]
Shapes = dict[str, list[tuple[int, ...]]]

FUSED = "linear_i8, swiglu, residual"
# linear_i8 shapes are rows x rows of weights x depth.
CPU_SHAPES: Shapes = {
    "group_norm": [(1, 64, 10, 10), (1, 320, 80, 80), (1, 512, 160, 160), (1, 128, 640, 640)],
    "transpose_copy": [(100, 100), (1000, 1003), (4096, 4096), (8192, 8192), (524273, 64)],
    "linear_i8": [(1, 4096, 4096), (32, 256, 256), (77, 3072, 768), (1024,) * 3, (4096,) * 3],
    FUSED: [(77, 3072, 768), (1000, 2048, 1280)],
}
GPU_SHAPES: Shapes = {
    "group_norm": CPU_SHAPES["group_norm"],
    "transpose_copy": [(1000, 1003), (8192, 8192), (524273, 64)],
    "linear_i8": [(77, 3072, 768), (1024,) * 3, (4096,) * 3],
    FUSED: [(77, 3072, 768), (4000, 6144, 3072)],
}
LARGE = [*GPU_SHAPES["group_norm"][1:], *GPU_SHAPES["transpose_copy"][1:], (4096,) * 3]
GROUPS = 32
ROUNDS = 9
ROUND_SECONDS = 0.02


@dataclass(frozen=True)
class Side:
    """One contestant: its call, how to wait for it, and the backend that must serve it."""

    call: Call
    wait: Call = lambda: None
    backend: str = "cpu"

    def seconds(self, calls: int) -> float:
        """Return the time of one call, from a burst of them."""
        with kernels.only(self.backend):
            start = time.perf_counter()
            for _ in range(calls):
                self.call()
            self.wait()
            return (time.perf_counter() - start) / calls


def medians(sides: dict[str, Side]) -> dict[str, float]:
    """Return each side's median in microseconds. Rounds alternate, so that drift hits all alike."""
    for side in sides.values():
        side.seconds(2)
    calls = {name: int(ROUND_SECONDS / side.seconds(1)) + 1 for name, side in sides.items()}
    times: dict[str, list[float]] = {name: [] for name in sides}
    for _ in range(ROUNDS):
        for name, side in sides.items():
            side.seconds(calls[name])  # Untimed: the last side's threads are still spinning.
            times[name].append(side.seconds(calls[name]))
    return {name: round(statistics.median(values) * 1e6, 1) for name, values in times.items()}


def inputs(op: str, shape: tuple[int, ...]) -> list[Any]:
    """Return an operation's arrays."""
    rng = np.random.default_rng(0)
    floats = partial(rng.standard_normal, dtype=np.float32)
    if op in ("linear_i8", FUSED):
        rows, cols, depth = shape
        weight = rng.integers(-127, 128, (cols, depth), dtype=np.int8)
        gated = [floats((rows, cols // 2)), floats(cols // 2)] if op == FUSED else []
        return [floats((rows, depth)), weight, floats(cols), floats(cols), *gated]
    if op == "group_norm":
        return [floats(shape), floats(shape[1]), floats(shape[1])]
    return [floats(shape)]


def ours(op: str, arrays: list[Any], backend: str) -> Side:
    """Return the package's call on one backend."""
    with kernels.only(backend):
        x, *rest = map(kernels.to_device, arrays)
    if op == FUSED:
        call = partial(kernels.linear_i8, x, *rest[:3], swiglu=True, residual=rest[3], gate=rest[4])
        return Side(call, kernels.synchronize, backend)
    groups = [GROUPS] if op == "group_norm" else []
    return Side(partial(getattr(kernels, op), x, *groups, *rest), kernels.synchronize, backend)


def torch_linear(x: Any, weight: Any, weight_scale: Any, bias: Any, *gated: Any) -> Any:
    """Do what `linear_i8` does, around `torch._int_mm`."""
    scale = x.abs().amax(1, keepdim=True) / 127
    sums = torch._int_mm((x / scale).round_().to(torch.int8), weight.T)
    y = torch.addcmul(bias, sums * scale, weight_scale)
    if not gated:
        return y
    first, second = y.chunk(2, 1)
    return torch.addcmul(*gated, torch.nn.functional.silu(first) * second)


def peers(op: str, arrays: list[Any], device: str) -> dict[str, Side]:
    """Return the other libraries' ways to do the same work."""
    x, *rest = (torch.from_numpy(array).to(device) for array in arrays)
    side = partial(Side, wait=torch.cuda.synchronize) if device == "cuda" else Side
    if op == "group_norm":
        return {"torch": side(partial(torch.nn.functional.group_norm, x, GROUPS, *rest))}
    if op in ("linear_i8", FUSED):
        return {"torch._int_mm with scaling": side(partial(torch_linear, x, *rest))}
    library = __import__("cupy" if device == "cuda" else "numpy")
    matrix = library.asarray(arrays[0])
    return {
        "torch": side(lambda: x.T.contiguous()),
        library.__name__: side(lambda: library.ascontiguousarray(matrix.T)),
    }


def target(op: str, shape: tuple[int, ...], backend: str) -> float | None:
    """Return how many times as fast as its peer a case should be."""
    if backend == "cpu":
        return 2 if op == "transpose_copy" else 1
    if shape not in LARGE or backend not in ("cuda", "vulkan"):
        return None
    if backend == "vulkan":
        return 0.9 if op == "linear_i8" else 0.5
    return {"group_norm": 3, "transpose_copy": 2}.get(op, 0.5)


def rows(device: str, shapes: Shapes, operations: list[str]) -> None:
    """Measure each shape beside its fastest peer, and the other GPU backends beside CUDA."""
    others = [name for name in kernels.backends()[:-1] if name != "cuda" and device == "cuda"]
    for op in operations:
        for shape in shapes[op]:
            arrays = inputs(op, shape)
            rivals = peers(op, arrays, device)
            times = medians({name: ours(op, arrays, name) for name in (device, *others)} | rivals)
            pairs = [(device, min(rivals, key=times.__getitem__))] + [(o, device) for o in others]
            for backend, peer in pairs:
                work = f"`{op}` {'x'.join(map(str, shape))}, {backend}"
                label = "our cuda backend" if peer == "cuda" else peer
                row(work, label, times[backend], times[peer], "us", target(op, shape, backend))


def main() -> None:
    """Print the rows that this machine can measure."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], action="append")
    parser.add_argument("--operation", choices=list(CPU_SHAPES), action="append")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    kernels.set_threads(options.threads)
    print(f"{kernels.INSTRUCTION_SET}, {options.threads} threads", file=sys.stderr)
    for device in options.device or ["cpu", "cuda"]:
        if device == "cuda" and not ("cuda" in kernels.backends() and torch.cuda.is_available()):
            print("GPU rows not measured: they need the CUDA backend and torch", file=sys.stderr)
            continue
        shapes = GPU_SHAPES if device == "cuda" else CPU_SHAPES
        rows(device, shapes, options.operation or list(shapes))


if __name__ == "__main__":
    main()
