"""What wheelset runs on each variant, at release and on a user's GPU. Needs no NumPy."""

from __future__ import annotations

import array
import math

import wheelset_kernels as kernels

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from typing import Any

    Case = tuple[str, Any, Sequence[float]]  # A name, a result and what it should hold.

TOLERANCE = 1e-4
SAMPLES = 48


def check() -> dict[str, list[float]]:
    """Compute on ragged shapes with the best backend alone, and compare with plain Python."""
    numbers = {}
    with kernels.only(kernels.backends()[0]):
        for cases in (_group_norm_cases, _transpose_cases, _linear_cases, _fused_cases):
            for name, result, expected in cases():
                values = list(array.array(result.format, result.tobytes()))
                _compare(name, values, expected)
                numbers[name] = values[:: len(values) // SAMPLES + 1]
    return numbers


def benchmark() -> dict[str, Callable[[], object]]:
    """Return the work that wheelset times on each variant."""

    def filled(shape: tuple[int, ...], format: str = "f") -> Any:
        values = array.array(format, _integers(4096)) * (math.prod(shape) // 4096)
        return kernels.to_device(_shaped(values, shape, format))

    def finished(operation: Callable[..., object], *arguments: object) -> Callable[[], object]:
        def call() -> None:
            operation(*arguments)
            kernels.synchronize()

        return call

    weight, scale = filled((4096, 1024), "b"), filled((4096,))
    return {
        "group_norm": finished(kernels.group_norm, filled((2, 320, 80, 80)), 32),
        "transpose_copy": finished(kernels.transpose_copy, filled((2048, 1536))),
        "linear_i8": finished(kernels.linear_i8, filled((256, 1024)), weight, scale),
    }


def _group_norm_cases() -> Iterator[Case]:
    shapes = (2, 6, 10, 10), (1, 4, 5, 5), (1, 2, 47, 53), (3, 2, 1, 1), (0, 2, 3, 3)
    for shape in shapes:
        channels, pixels = shape[1], shape[2] * shape[3]
        x = [3 + value / 64 for value in _integers(math.prod(shape))]
        weight, bias = [1 + c / 4 for c in range(channels)], [c / 8 for c in range(channels)]
        expected: list[float] = []
        for span in _chunks(x, channels // 2 * pixels):
            mean = sum(span) / len(span)
            gain = (sum((value - mean) ** 2 for value in span) / len(span) + 1e-5) ** -0.5
            for value in span:
                c = len(expected) // pixels % channels
                expected.append((value - mean) * gain * weight[c] + bias[c])
        result = kernels.group_norm(_shaped(x, shape), 2, _shaped(weight), _shaped(bias))
        yield _name("group_norm", shape), result, expected


def _transpose_cases() -> Iterator[Case]:
    for shape in (10, 10), (5, 5), (37, 131), (68, 36), (1, 1), (1, 19), (0, 3):
        x = range(math.prod(shape))
        expected = [value for col in range(shape[1]) for value in x[col :: shape[1]]]
        yield _name("transpose_copy", shape), kernels.transpose_copy(_shaped(x, shape)), expected


def _linear_cases() -> Iterator[Case]:
    shapes = (10, 10, 10), (5, 5, 5), (67, 7, 37), (1, 13, 131), (17, 8, 128), (1, 1, 1), (0, 3, 5)
    for rows, cols, depth in shapes:
        # Each row peaks at 127 steps, and no value is near a tie, so devices cannot round apart.
        q = _chunks(_integers(rows * depth), depth)
        steps = [2.0 ** -(r % 5) for r in range(rows)]
        x = []
        for r, row in enumerate(q):
            row[r % depth] = -127 if r % 2 else 127
            x += [(value + (value % 3 - 1) / 4 * (abs(value) < 127)) * steps[r] for value in row]
        weight = [-128, *_integers(cols * depth - 1, seed=2)]
        scale, bias = [(c + 1) / 4096 for c in range(cols)], [c / 8 for c in range(cols)]
        expected = [
            sum(map(int.__mul__, row, column)) * step * scale[c] + bias[c]
            for row, step in zip(q, steps)
            for c, column in enumerate(_chunks(weight, depth))
        ]
        data, matrix = _shaped(x, (rows, depth)), _shaped(weight, (cols, depth), "b")
        result = kernels.linear_i8(data, matrix, _shaped(scale), _shaped(bias))
        yield _name("linear_i8", (rows, cols, depth)), result, expected
        flat = [value for row in q for value in row]
        yield _name("quantize", (rows, depth)), kernels.quantize(data)[0], flat


def _fused_cases() -> Iterator[Case]:
    """The larger shape fills the largest tile of any kernel. Its rows repeat, to save time here."""
    for repeats, cols, depth in (1, 5, 7), (43, 132, 65):
        q = [[127, *row] for row in _chunks(_integers(3 * depth - 3), depth - 1)]
        weight = _integers(2 * cols * depth, seed=2)
        gate, residual = [c / cols for c in range(cols)], _integers(3 * cols, seed=3)
        expected = []
        for row, earlier in zip(q, _chunks(residual, cols)):
            y = [sum(map(int.__mul__, row, w)) / 2**15 + 0.5 for w in _chunks(weight, depth)]
            for first, second, g, r in zip(y, y[cols:], gate, earlier):
                expected.append(r + g * first / (1 + math.exp(-first)) * second)
        result = kernels.linear_i8(
            _shaped([value for row in q for value in row] * repeats, (3 * repeats, depth)),
            _shaped(weight, (2 * cols, depth), "b"),
            _shaped([2**-15] * 2 * cols),
            _shaped([0.5] * 2 * cols),
            swiglu=True,
            residual=_shaped(residual * repeats, (3 * repeats, cols)),
            gate=_shaped(gate),
        )
        yield _name("swiglu", (3 * repeats, cols, depth)), result, expected * repeats


def _compare(name: str, values: Sequence[float], expected: Sequence[float]) -> None:
    if len(values) != len(expected):
        raise AssertionError(f"{name}: {len(values)} values instead of {len(expected)}")
    for index, (value, right) in enumerate(zip(values, expected)):
        if not math.isclose(value, right, rel_tol=TOLERANCE, abs_tol=TOLERANCE):
            raise AssertionError(f"{name}: value {index} is {value} instead of {right}")


def _integers(count: int, seed: int = 1) -> list[int]:
    """Return scattered integers from -127 to 127, the same on every machine."""
    return [(i * i * 7919 + i * seed * 104729) % 65521 % 255 - 127 for i in range(count)]


def _chunks(values: list[Any], size: int) -> list[list[Any]]:
    return [values[start : start + size] for start in range(0, len(values), size)]


def _shaped(values: Sequence[float], shape: tuple[int, ...] = (), format: str = "f") -> Any:
    if not values:  # A memoryview cannot be cast to an empty shape, but can be sliced to one.
        return _shaped([0] * math.prod(shape[1:]), (1, *shape[1:]), format)[:0]
    flat: Any = memoryview(array.array(format, values))
    return flat.cast("B").cast(format, shape or (len(values),))


def _name(operation: str, shape: Sequence[int]) -> str:
    return f"{operation} {'x'.join(map(str, shape))}"
