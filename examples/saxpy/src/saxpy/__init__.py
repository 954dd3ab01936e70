"""y += a * x, on the CPU or with OpenCL."""

from functools import cache

from . import _core


@cache
def device():
    """The name of the GPU that the loader has chosen, or None."""
    try:
        from . import _wheelset
    except ImportError:  # a build without wheelset
        return None
    return _wheelset.backends()[0].devices[0].name if _wheelset.gpu() else None


def saxpy(a, x, y):
    """Add `a * x` to `y`. Both are arrays of 32-bit floats."""
    if {memoryview(x).format, memoryview(y).format} != {"f"} or len(x) != len(y):
        raise ValueError("x and y must be arrays of 32-bit floats, of one length")
    _core.saxpy(a, x, y, device())
