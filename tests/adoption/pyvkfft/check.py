import numpy as np
from pyvkfft import _wheelset
from pyvkfft.fft import fftn


def on_device(array):
    if _wheelset.gpu() == "cuda":
        import cupy

        return cupy.asarray(array)
    import pyopencl.array

    queue = pyopencl.CommandQueue(pyopencl.create_some_context(interactive=False))
    return pyopencl.array.to_device(queue, array)


def check():
    results = {}
    for size in (5, 97, 512):
        given = np.random.default_rng(0).random(size).astype(np.complex64)
        ours = fftn(on_device(given), norm=0).get()
        np.testing.assert_allclose(ours, np.fft.fft(given), atol=1e-3)
        results[str(size)] = abs(ours)
    return results
