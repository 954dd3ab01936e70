"""Divides a call that is too large for a device into two that are independent."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from ._arrays import accept, empty, on_host

if TYPE_CHECKING:
    from ._device import Layout

# A letter for each of an operation's sizes, in capitals if it can be cut; then each array's axes.
AXES = {
    "group_norm": ("BGcp", ["BGcp"], ["BGcp", "Gc", "Gc"]),
    "transpose_copy": ("BRC", ["BCR"], ["BRC"]),
    "quantize": ("Rd", ["Rd", "R"], ["Rd"]),
    "linear_i8": ("RCdp", ["RC"], ["Rd", "pCd", "pC", "pC", "C", "RC"]),
}


def possible(op: str, sizes: Sequence[Any]) -> bool:
    """Tell whether any axis is left to cut."""
    return any(axis.isupper() and size > 1 for axis, size in zip(AXES[op][0], sizes))


def run_halves(
    run: Callable[..., list[Any]],
    op: str,
    outputs: Sequence[Layout],
    inputs: Sequence[Any],
    sizes: Sequence[Any],
) -> list[Any]:
    """Halve the longest axis that can be cut, call `run` on each half, and join the results."""
    import numpy

    letters, output_axes, input_axes = AXES[op]
    extents = dict(zip(letters, sizes))
    axis = max(filter(str.isupper, letters), key=extents.__getitem__)

    def part(array: memoryview, axes: str, cut: slice) -> Any:
        whole = numpy.asarray(array).reshape([extents[each] for each in axes])
        return whole[tuple(cut if each == axis else slice(None) for each in axes)]

    results, sources = [empty(*layout) for layout in outputs], list(map(on_host, inputs))
    middle = extents[axis] // 2
    for cut in slice(0, middle), slice(middle, extents[axis]):
        targets = [part(result, axes, cut) for result, axes in zip(results, output_axes)]
        layouts = [(target.shape, target.dtype.char) for target in targets]
        parts = [accept(op, part(s, axes, cut), s.format) for s, axes in zip(sources, input_axes)]
        part_sizes = list(sizes)
        part_sizes[letters.index(axis)] = cut.stop - cut.start
        for target, values in zip(targets, run(op, layouts, parts, part_sizes)):
            target[...] = values
    return results
