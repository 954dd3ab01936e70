"""Arrays on the device, tiers, and what happens when a device cannot serve a call."""

import numpy as np
import pytest
import reference
import wheelset_kernels as kernels
from wheelset_kernels._dispatch import open_device

BEST = kernels.backends()[0]
pytestmark = pytest.mark.skipif(BEST == "cpu", reason="needs a GPU backend")
opencl_only = pytest.mark.skipif(BEST != "opencl", reason="needs the OpenCL backend")


@pytest.fixture
def device():
    return open_device(BEST)


def assert_every_operation(rng, place=np.asarray):
    reference.assert_group_norm(rng, (3, 12, 10, 10), 4, place=place)
    reference.assert_transpose(rng, (2, 131, 70), place=place)
    reference.assert_quantize(rng, 37, 67, place=place)
    reference.assert_linear(rng, 135, 141, 67, place=place)
    reference.assert_linear(rng, 35, 41, 67, place=place, swiglu=True, gated=True)


def test_calls_go_to_the_best_backend(rng, fallback):
    assert_every_operation(rng)
    assert kernels.last_backend() == BEST


def test_data_stays_on_the_device(rng):
    assert_every_operation(rng, kernels.to_device)
    x = reference.floats(rng, 70, 33)
    array = kernels.to_device(x)
    for _ in range(601):
        array = kernels.transpose_copy(array)
    assert (type(array), array.shape) == (kernels.DeviceArray, (33, 70))
    assert np.array_equal(reference.host(array), x.T)


def test_device_arrays_serve_every_other_backend(rng):
    x = reference.floats(rng, 7, 9)
    array = kernels.to_device(x)
    for name in kernels.backends():
        with kernels.only(name):
            assert np.array_equal(reference.host(kernels.transpose_copy(array)), x.T)


def test_every_tier_of_linear_i8(rng, device, monkeypatch):
    for tiers in [device.tiers[start:] for start in range(len(device.tiers))]:
        monkeypatch.setattr(device, "tiers", tiers)
        for shape in (5, 5, 5), (128, 128, 64), (128, 256, 128), (300, 259, 656):
            reference.assert_linear(rng, *shape)
        for swiglu, gated in (True, False), (False, True), (True, True):
            for cols in 259, 260:
                reference.assert_linear(rng, 131, cols, 67, swiglu=swiglu, gated=gated)


@pytest.mark.parametrize("limit", [1, 11, 12, 13])  # Two of the operations need 12 blocks.
def test_a_grid_past_the_limit_is_launched_in_parts(rng, device, monkeypatch, limit):
    dispatch, grids = device._dispatch, []

    def watched(kernel, blocks, *rest):
        grids.append(blocks)
        dispatch(kernel, blocks, *rest)

    monkeypatch.setattr(device, "max_blocks", limit)
    monkeypatch.setattr(device, "_dispatch", watched)
    assert_every_operation(rng)
    assert max(grids) == limit


@pytest.mark.parametrize("spare", [-4, 0, 4])
def test_an_array_around_the_buffer_limit(rng, device, monkeypatch, spare):
    monkeypatch.setattr(device, "max_bytes", 4 * 131 * 70 + spare)
    reference.assert_transpose(rng, (131, 70))


def test_calls_far_past_the_buffer_limit_are_split(rng, device, monkeypatch):
    monkeypatch.setattr(device, "max_bytes", 4096)
    assert_every_operation(rng)


def test_an_array_past_the_devices_own_buffer_limit(device):
    if device.max_bytes > 2**28:
        pytest.skip("this device's limit is too large to reach quickly")
    x = np.arange(device.max_bytes // 4 + 1024, dtype=np.uint32).reshape(-1, 1024)
    result = kernels.transpose_copy(x.view(np.float32)).view(np.uint32)
    assert np.array_equal(result[::37], x.T[::37])


def test_a_group_too_large_to_split_goes_to_the_next_backend(rng, device, monkeypatch, fallback):
    monkeypatch.setattr(device, "max_bytes", 4096)
    reference.assert_group_norm(rng, (1, 2, 40, 40), 1)
    assert kernels.last_backend() == kernels.backends()[1]


@pytest.mark.parametrize(("step", "error"), [("_allocate", MemoryError), ("_dispatch", OSError)])
def test_a_failing_device_is_passed_over(rng, device, monkeypatch, fallback, step, error):
    def fail(*arguments):
        raise error

    monkeypatch.setattr(device, step, fail)
    assert_every_operation(rng, kernels.to_device)
    assert kernels.last_backend() == kernels.backends()[1]
    with kernels.only(BEST), pytest.raises(error):
        reference.assert_transpose(rng, (5, 5))
    monkeypatch.undo()
    reference.assert_transpose(rng, (5, 5))
    assert kernels.last_backend() == BEST


@pytest.fixture
def rebuilt_afterwards(device, monkeypatch):
    monkeypatch.setattr(device, "threads", device.threads)
    monkeypatch.setattr(device, "_kernels", device._kernels)


@opencl_only
def test_blocks_follow_the_kernels_own_limit(rng, device, monkeypatch, rebuilt_afterwards):
    monkeypatch.setattr(device, "_kernel_limit", lambda kernel: 48)
    device._build(256)
    assert device.threads == 32
    assert_every_operation(rng)


@opencl_only
def test_a_refused_block_size_is_halved(rng, device, monkeypatch, rebuilt_afterwards):
    """An Adreno 610 reports blocks of 1,024, then fails launches with error -54."""
    import pyopencl

    enqueue = pyopencl.enqueue_nd_range_kernel

    def picky(queue, kernel, grid, block):
        too_large = (2 * queue.device.max_work_group_size,)  # So that the real driver refuses.
        return enqueue(queue, kernel, *((too_large, too_large) if block[0] > 32 else (grid, block)))

    monkeypatch.setattr(pyopencl, "enqueue_nd_range_kernel", picky)
    assert_every_operation(rng)
    assert device.threads == 32
