"""What the package takes and refuses, and how it behaves inside a process."""

import array
import ctypes
import os
import runpy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import reference
import wheelset_kernels as kernels

CHECK = str(Path(__file__).parents[1] / "check.py")
X, WEIGHT, SCALE = np.ones((2, 4), np.float32), np.ones((3, 4), np.int8), np.ones(3, np.float32)


def run_python(code):
    return subprocess.run([sys.executable, "-c", code], check=True, timeout=120)


def test_numpy_in_numpy_out():
    result = kernels.linear_i8(np.ones((5, 2, 4), np.float32), WEIGHT, SCALE)
    assert (type(result), result.dtype, result.shape) == (np.ndarray, np.float32, (5, 2, 3))
    assert result.flags.writeable


def test_plain_buffers():
    assert kernels.quantize(array.array("f", [1, -127]))[0].tolist() == [1, -127]
    matrix = (ctypes.c_float * 2 * 2)((1, 2), (3, 4))
    assert kernels.transpose_copy(matrix).tolist() == [[1, 3], [2, 4]]


@pytest.mark.parametrize("wrap", [np.asarray, memoryview])
def test_strided_input(rng, wrap):
    x = reference.floats(rng, 40, 60)
    for view in x.T, x[::-2, 3::5], np.broadcast_to(x[0], (7, 60)):
        assert np.array_equal(kernels.transpose_copy(wrap(view)), view.T)


def test_unaligned_read_only_input(rng):
    x = reference.floats(rng, 33, 35)
    shifted = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    assert np.array_equal(kernels.transpose_copy(shifted), x.T)


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        (kernels.transpose_copy, [[[1.0]]], TypeError, "x must be an array or buffer, not list"),
        (kernels.transpose_copy, [X.astype(float)], TypeError, "x must hold float32, not float64"),
        (kernels.transpose_copy, [X.astype(">f4")], TypeError, "x must hold float32"),
        (kernels.transpose_copy, [SCALE], ValueError, "2 or more dimensions"),
        (kernels.group_norm, [X, 3], ValueError, "4 channels cannot be divided into 3 groups"),
        (kernels.group_norm, [X, 0], ValueError, "into 0 groups"),
        (kernels.group_norm, [X, 4 / 3], ValueError, "cannot be divided"),
        (kernels.group_norm, [X, 2, SCALE], ValueError, r"weight must have shape \(4,\)"),
        (kernels.group_norm, [X, 2, None, None, -1], ValueError, "eps"),
        (kernels.linear_i8, [X, X, SCALE], TypeError, "weight must hold int8, not float32"),
        (kernels.linear_i8, [X, WEIGHT.T, SCALE], ValueError, r"shape \(outputs, 4\)"),
        (kernels.linear_i8, [X, WEIGHT, SCALE, X], ValueError, "bias must have shape"),
        (kernels.set_threads, [0], ValueError, "at least 1"),
        (kernels.only, ["abacus"], ValueError, "not usable"),
    ],
)
def test_bad_input(function, arguments, error, message):
    with pytest.raises(error, match=message):
        function(*arguments)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"swiglu": True}, "even number of rows of weight, not 3"),
        ({"gate": SCALE}, "gate needs a residual"),
        ({"residual": X}, r"residual must have shape \(2, 3\)"),
        ({"residual": X[:, :3], "gate": X[0]}, r"gate must have shape \(3,\)"),
    ],
)
def test_bad_options_of_linear_i8(options, message):
    with pytest.raises(ValueError, match=message):
        kernels.linear_i8(X, WEIGHT, SCALE, **options)


def test_rows_too_long_for_exact_sums_are_refused():
    row = np.ones((1, kernels.MAX_DEPTH + 1), np.float32)
    with pytest.raises(ValueError, match="too long"):
        kernels.linear_i8(row, row.astype(np.int8), SCALE[:1])


def test_calls_from_many_threads():
    def work(seed):
        with kernels.only(kernels.backends()[0]):
            reference.assert_linear(np.random.default_rng(seed), 70, 200, 512)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(12)))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_computes_after_its_parent_did(capfd):
    code = (
        "import array, os, wheelset_kernels as kernels\n"
        "kernels.set_threads(4)\n"
        "x = memoryview(array.array('f', range(2**18))).cast('B').cast('f', (512, 512))\n"
        "expected = kernels.transpose_copy(x)\n"
        "if os.fork() == 0:\n"
        "    os._exit(kernels.transpose_copy(x) != expected)\n"
        "assert os.wait()[1] == 0"
    )
    try:
        run_python(code)
    except subprocess.CalledProcessError:
        if "qemu_plugin_vcpu_init" in capfd.readouterr().err:
            pytest.skip("QEMU aborts when the child of a threaded process starts a thread")
        raise


def test_the_cpu_needs_no_numpy():
    run_python(
        "import os, runpy, sys\n"
        "os.environ['WHEELSET_GPU'], sys.modules['numpy'] = 'none', None\n"
        f"assert runpy.run_path({CHECK!r})['check']()"
    )


def test_check_notices_a_wrong_result(monkeypatch):
    check = runpy.run_path(CHECK)["check"]
    assert len(check()) > 20
    monkeypatch.setattr(kernels, "transpose_copy", lambda x: x)
    with pytest.raises(AssertionError, match="transpose_copy 10x10"):
        check()
