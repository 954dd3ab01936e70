"""Calls below, on and above the limits of devices and of 32-bit indices."""

import os

import numpy as np
import pytest
import reference
import wheelset_kernels as kernels

# A grid may have 65,535 blocks in y and z, and on many Vulkan devices in x too.
AROUND_GRID_LIMIT = [65_534, 65_535, 65_536]

huge = pytest.mark.skipif(
    not os.environ.get("KERNELS_TEST_HUGE"), reason="needs 40 GB of memory: set KERNELS_TEST_HUGE=1"
)


@pytest.mark.parametrize("length", [*AROUND_GRID_LIMIT, 524_272, 524_273, 524_281])
def test_transpose_copy_of_long_thin_matrices(rng, length):
    """With eight rows to a block, 524,273 rows need the last block allowed; 524,281 need more."""
    reference.assert_transpose(rng, (length, 3))
    reference.assert_transpose(rng, (3, length))


@pytest.mark.parametrize("blocks", AROUND_GRID_LIMIT)
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_transpose_copy_around_the_grid_limit(rng, axis, blocks):
    shape = [1, 2, 2]
    shape[axis] = blocks * (64 if axis else 1)
    reference.assert_transpose(rng, shape)


@pytest.mark.parametrize("blocks", AROUND_GRID_LIMIT)
def test_group_norm_around_the_grid_limit(rng, blocks):
    reference.assert_group_norm(rng, (blocks, 1, 5), 1)
    reference.assert_group_norm(rng, (1, blocks, 5), blocks)


@pytest.mark.parametrize("blocks", AROUND_GRID_LIMIT)
def test_linear_i8_around_the_grid_limit(rng, blocks):
    reference.assert_linear(rng, blocks, 2, 3)
    reference.assert_linear(rng, 2, blocks, 3)


@huge
def test_transpose_copy_past_32_bit_indices():
    rows, cols = 2**25 + 3, 67
    x = np.arange(rows * cols, dtype=np.uint32).reshape(rows, cols)
    result = kernels.transpose_copy(x.view(np.float32)).view(np.uint32)
    for col in range(cols):
        assert np.array_equal(result[col], np.arange(col, x.size, cols, dtype=np.uint32))


@huge
def test_group_norm_past_32_bit_indices(rng):
    pixels = 2**20 + 1
    samples = reference.floats(rng, 3, 4, pixels)
    expected = kernels.group_norm(samples, 2)
    result = kernels.group_norm(np.tile(samples, (171, 1, 1)), 2)
    assert result.size > 2**31
    for index in [*range(0, 513, 31), 511, 512]:
        assert np.array_equal(result[index], expected[index % 3])


@huge
@pytest.mark.parametrize(("cols", "depth"), [(4099, 16), (16, 4099)])
def test_linear_i8_past_32_bit_indices(rng, cols, depth):
    x, scale = reference.floats(rng, 1021, depth), reference.floats(rng, cols)
    weight = rng.integers(-128, 128, (cols, depth), dtype=np.int8)
    expected = kernels.linear_i8(x, weight, scale)
    result = kernels.linear_i8(np.tile(x, (514, 1)), weight, scale)
    assert len(result) * 4099 > 2**31
    for part in result.reshape(514, 1021, cols):
        assert np.array_equal(part, expected)
