"""The operations in NumPy and float64, each as an assertion on the package's result."""

import numpy as np
import wheelset_kernels as kernels


def floats(rng, *shape):
    return rng.standard_normal(shape, dtype=np.float32)


def quantisable(rng, rows, depth):
    """Return x, q and scale with no value near a tie, where devices may round apart."""
    q = rng.integers(-126, 127, (rows, depth), dtype=np.int8)
    x = q + rng.uniform(-0.4, 0.4, q.shape)
    peaks = np.arange(rows), rng.integers(0, depth, rows)
    x[peaks] = q[peaks] = rng.choice([-127, 127], rows)
    scale = rng.uniform(0.01, 0.02, rows)
    return (x * scale[:, None]).astype(np.float32), q, scale


def host(array):
    return np.asarray(kernels.to_host(array))


def assert_group_norm(rng, shape, groups, *, mean=0.0, atol=5e-5, place=np.asarray):
    x, weight, bias = floats(rng, *shape) + mean, floats(rng, shape[1]), floats(rng, shape[1])
    spans = x.reshape(shape[0], groups, -1).astype(np.float64)
    normal = (spans - spans.mean(2, keepdims=True)) / np.sqrt(spans.var(2, keepdims=True) + 1e-5)
    expected = normal.reshape(*shape[:2], -1) * weight[:, None] + bias[:, None]
    result = host(kernels.group_norm(place(x), groups, place(weight), place(bias)))
    np.testing.assert_allclose(result, expected.reshape(shape), rtol=1e-4, atol=atol)


def assert_transpose(rng, shape, *, place=np.asarray):
    x = floats(rng, *shape)
    assert np.array_equal(host(kernels.transpose_copy(place(x))), x.swapaxes(-1, -2))


def assert_quantize(rng, rows, depth, *, place=np.asarray):
    x, q, scale = quantisable(rng, rows, depth)
    result, result_scale = kernels.quantize(place(x))
    assert np.array_equal(host(result), q)
    np.testing.assert_allclose(host(result_scale), scale, rtol=1e-6)


def assert_linear(rng, rows, cols, depth, *, place=np.asarray, swiglu=False, gated=False):
    cols *= 1 + swiglu
    x, q, scale = quantisable(rng, rows, depth)
    weight = rng.integers(-128, 128, (cols, depth), dtype=np.int8)
    weight_scale, bias = floats(rng, cols) / 100, floats(rng, cols)
    # Integers keep this off OpenBLAS, which can hang when several threads call it.
    sums = np.einsum("rd,cd->rc", q.astype(np.int32), weight.astype(np.int32))
    expected = sums * scale[:, None] * weight_scale + bias
    options, noise = {"swiglu": swiglu}, 1e-5
    if swiglu:
        first, second = np.split(expected, 2, axis=1)
        expected = first * (1 + np.tanh(first / 2)) / 2 * second
        noise *= 1 + abs(first) + abs(second)
    if gated:
        residual, gate = floats(rng, *expected.shape), floats(rng, expected.shape[1])
        options |= {"residual": place(residual), "gate": place(gate)}
        expected, noise = residual + gate * expected, noise * (1 + abs(gate))
    result = host(kernels.linear_i8(*map(place, (x, weight, weight_scale, bias)), **options))
    assert result.shape == expected.shape
    np.testing.assert_array_less(abs(result - expected), noise + 1e-5 * abs(expected))
