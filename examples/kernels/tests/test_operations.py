"""Results on ragged, empty and awkward input."""

import numpy as np
import pytest
import reference
import wheelset_kernels as kernels


@pytest.mark.parametrize(
    ("shape", "groups"),
    [
        # An image of 640 x 640 reaches 10 x 10 and 5 x 5, widths that four does not divide.
        ((2, 64, 10, 10), 32),
        ((2, 64, 5, 5), 32),
        ((1, 6, 47, 53), 3),
        ((1, 320, 40, 40), 32),
        ((1, 2, 300, 301), 1),
        ((3, 7, 13), 7),
        ((5, 24), 2),
        ((1, 1, 1, 1), 1),
    ],
)
def test_group_norm(rng, shape, groups):
    reference.assert_group_norm(rng, shape, groups)


def test_group_norm_keeps_a_small_variance_beside_a_large_mean(rng):
    reference.assert_group_norm(rng, (1, 4, 150, 151), 2, mean=1000.0, atol=1e-3)


def test_group_norm_is_not_misled_by_a_first_value_far_from_the_rest(rng):
    x = reference.floats(rng, 1, 1, 500_000)
    x[0, 0, 0] = 1000
    expected = (x - x.mean(dtype=np.float64)) / x.std(dtype=np.float64)
    np.testing.assert_allclose(kernels.group_norm(x, 1), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.parametrize(
    "shape",
    [(1, 1), (5, 5), (10, 10), (1, 97), (97, 1), (16, 16), (131, 257), (256, 192), (2, 3, 17, 68)],
)
def test_transpose_copy(rng, shape):
    reference.assert_transpose(rng, shape)


def test_transpose_copy_larger_than_the_cache(rng):
    reference.assert_transpose(rng, (2053, 2063))


def test_transpose_copy_keeps_every_bit(rng):
    bits = rng.integers(0, 2**32, (67, 129), dtype=np.uint32)
    assert np.array_equal(kernels.transpose_copy(bits.view(np.float32)).view(np.uint32), bits.T)


@pytest.mark.parametrize("shape", [(1, 1), (5, 5), (10, 10), (3, 1031), (300, 256), (2, 9000)])
def test_quantize(rng, shape):
    reference.assert_quantize(rng, *shape)


@pytest.mark.parametrize("rows", [1, 2, 5, 10, 17, 33, 131])
@pytest.mark.parametrize(("cols", "depth"), [(1, 1), (5, 5), (10, 10), (101, 67), (264, 256)])
def test_linear_i8(rng, rows, cols, depth):
    reference.assert_linear(rng, rows, cols, depth)


@pytest.mark.parametrize(("swiglu", "gated"), [(True, False), (False, True), (True, True)])
def test_linear_i8_with_swiglu_and_a_gated_residual(rng, swiglu, gated):
    for shape in (1, 1, 1), (2, 101, 67), (10, 10, 10), (131, 149, 256):
        reference.assert_linear(rng, *shape, swiglu=swiglu, gated=gated)


@pytest.mark.parametrize("rows", [1, 9])
def test_swiglu_far_from_zero(rows):
    first = np.array([-1e30, -200, -20, 0, 20, 200, 1e30, np.nan], np.float32)
    x, weight = np.zeros((rows, 1), np.float32), np.zeros((16, 1), np.int8)
    bias = np.concatenate([first, np.ones_like(first)])
    result = kernels.linear_i8(x, weight, bias * 0, bias, swiglu=True)
    expected = [0, 0, -4.1223e-8, 0, 20, 200, 1e30, np.nan]
    np.testing.assert_allclose(result[-1], expected, rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("shape", [(256, 512, 1024), (300, 259, 656)])
def test_linear_i8_over_many_tiles(rng, shape):
    reference.assert_linear(rng, *shape)


@pytest.mark.parametrize("rows", [1, 9])
def test_linear_i8_neither_saturates_nor_overflows_at_the_longest_row(rows):
    x = np.full((rows, kernels.MAX_DEPTH), 127, np.float32)
    weight = np.repeat(np.array([[-128], [127]], np.int8), kernels.MAX_DEPTH, axis=1)
    expected = np.tile([-128.0, 127.0], (rows, 1)) * 127 * kernels.MAX_DEPTH
    result = kernels.linear_i8(x, weight, np.ones(2, np.float32))
    np.testing.assert_allclose(result, expected, rtol=1e-6)


@pytest.mark.parametrize("column", [0, 36])
def test_a_row_that_is_not_finite_spoils_only_itself(column):
    x = np.ones((4, 37), np.float32)
    x[0], x[1, column], x[2, column] = 0, np.nan, -np.inf
    result = kernels.linear_i8(x, np.ones((1, 37), np.int8), np.ones(1, np.float32))
    np.testing.assert_allclose(result[:, 0], [0, np.nan, np.nan, 37], rtol=1e-6)


def test_empty_arrays():
    def zeros(*shape):
        return np.zeros(shape, np.float32)

    assert kernels.group_norm(zeros(2, 4, 0, 3), 2).shape == (2, 4, 0, 3)
    assert kernels.transpose_copy(zeros(3, 0)).shape == (0, 3)
    assert kernels.quantize(zeros(3, 0))[0].shape == (3, 0)
    assert kernels.linear_i8(zeros(0, 3), np.ones((2, 3), np.int8), zeros(2)).shape == (0, 2)
    assert kernels.linear_i8(zeros(2, 3), np.ones((0, 3), np.int8), zeros(0)).shape == (2, 0)
    only_bias = kernels.linear_i8(zeros(9, 0), np.ones((2, 0), np.int8), zeros(2), zeros(2) + 5)
    assert only_bias.tolist() == [[5, 5]] * 9
