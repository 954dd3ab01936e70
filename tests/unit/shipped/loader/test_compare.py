"""What `check()` may return, and when two sets of results agree."""

import array
import ctypes
import enum
import json
import marshal
import math
from fractions import Fraction

import msgspec
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wheelset.shipped.guest.results import validate
from wheelset.shipped.loader import compare

finite = st.floats(allow_nan=False, allow_infinity=False)
exact = st.integers() | st.binary() | st.text(st.characters())


def differences(expected, actual, tolerance=None):
    both = (validate({"a": values}) for values in (expected, actual))
    return "\n".join(compare.differences(*both, {} if tolerance is None else {"a": tolerance}))


@pytest.mark.parametrize(
    "returned",
    [None, [1.0], {}, {"a": []}, {1: [1.0]}, {"a": [[1]]}, {"a": [1j]}, {"a": [None]},
     {"a": None}, {"a": {1: 2}}, {"a": np.ones((2, 2))}, {"a": np.ones(2, np.complex64)},
     {"a": [np.clongdouble(1j)]}, {"a": [np.ones(1)]}],
)  # fmt: skip
def test_a_wrong_shape_is_refused(returned):
    with pytest.raises(ValueError, match=r"must return \{name: \[numbers\]\}"):
        validate(returned)


@pytest.mark.parametrize(
    ("given_", "plain"),
    [
        (array.array("f", [1.5]), [1.5]),
        (memoryview(b"ab"), [97, 98]),
        (b"ab", [97, 98]),
        ((ctypes.c_int * 2)(1, 2), [1, 2]),
        (range(2), [0, 1]),
        (np.array([3], np.uint64), [3]),
        ([np.int8(3), np.bool_(1), np.float16(0.5), np.longdouble(2)], [3, True, 0.5, 2.0]),
        ([enum.IntEnum("Kind", "one").one, Fraction(1, 2)], [1, 0.5]),
        (np.float32(2), [2.0]),
        (True, [True]),
    ],
)
def test_each_value_keeps_its_kind(given_, plain):
    assert repr(validate({"a": given_})["a"]) == repr(plain)


@given(st.lists(exact | finite | st.booleans(), min_size=1))
def test_results_survive_marshal_and_json_and_agree_with_themselves(values):
    results = validate({"a": values})
    for write, read in (
        (marshal.dumps, marshal.loads),
        (json.dumps, json.loads),
        (msgspec.json.encode, msgspec.json.decode),
    ):
        assert repr(read(write(results))) == repr(results)
    assert not differences(values, values, 0)


@pytest.mark.parametrize("endless", [iter(int, 1), "a" * 101, [b"a" * 60] * 2, np.zeros(101)])
def test_too_many_values_are_refused(monkeypatch, endless):
    monkeypatch.setattr(compare, "MAX_VALUES", 100)
    with pytest.raises(ValueError, match="limit of 100"):
        validate({"a": endless})


@given(exact, exact)
def test_only_floats_have_a_tolerance(first, second):
    assert bool(differences([first], [second], 1e9)) == (first != second)


@pytest.mark.parametrize(
    ("expected", "actual", "words"),
    [
        ([2**64 - 2], [2**64 - 1], "'a'[0] is 18446744073709551615, the baseline's 1844"),
        ([0, 1, 5, 97, 100000], [0, 0, 0, 96, 100000], "[1] is 0, the baseline's 1 (3 of 5"),
        (np.array([2**60]), np.array([2**60 + 1]), "[0] is 1152921504606846977"),
        pytest.param([10**5000], [10**5000 + 1], "0001, the baseline's 0x", id="huge"),
        ([0.5, 10**6], [0.5, 10**6 + 1.0], "[1] is 1000001.0"),
        (True, False, "is False, the baseline's True"),
        (b"abc", b"abd", "[2] is 100, the baseline's 99"),
        (["1", b"1"], ["1", "1"], "[1] is '1', the baseline's b'1'"),
        ("é" * 99 + "ab", "é" * 99 + "ac", "from 100 on is 'c', the baseline's 'b'"),
        ([1.0, 2.0], [1.0, 2.01], "[1] is 2.01, the baseline's 2.0; the normalised mean squared"),
        ([1.0, 2.0], [1.0, math.nan], "[1] is nan"),
        ([1.0, math.inf], [1.0, math.inf], "infinity always fail"),
        ([math.nan], [1.0], "the baseline's nan"),
        ([0.0], [1e-30], "[0] is 1e-30"),
        ([1, 2], [3], "has 1 values, the baseline 2; [0] is 3"),
    ],
)
def test_the_first_differing_element_is_shown(expected, actual, words):
    assert words in differences(expected, actual)


def test_missing_and_extra_names_are_differences():
    found = compare.differences({"a": [1]}, {"b": [1]}, {})
    assert found == ["'a' is missing", "'b' is not among the baseline's results"]


@given(finite, finite)
def test_a_tolerance_of_zero_is_exact(first, second):
    assert bool(differences([1e300, first], [1e300, second], 0)) == (first != second)


@given(st.lists(finite, min_size=1).filter(any))
def test_the_error_does_not_depend_on_scale(values):
    assert compare.nmse(values, [-value for value in values]) == pytest.approx(4)


def test_the_closest_tolerance_applies():
    tolerance = {"*": 1.0, "f16 *": 2.0, "f16 [1]": 3.0}
    found = [compare.tolerance_for(name, tolerance) for name in ("x", "f16 x", "f16 [1]")]
    assert found == [1, 2, 3]
    assert compare.tolerance_for("x", {}) == 1e-7


def quantised(matrix, levels):
    """Rounded in blocks of 32 with a scale each, as ggml does."""
    blocks = matrix.reshape(-1, 32)
    scale = np.abs(blocks).max(axis=1, keepdims=True) / levels
    return (np.round(blocks / scale) * scale).reshape(matrix.shape)


def honest_kernels(seed):
    """Pairs of right results that were computed in different ways, each with its tolerance."""
    random = np.random.default_rng(seed)
    for rows, columns in ((13, 5), (200, 100)):
        a, b = random.normal(size=(rows, 96)), random.normal(size=(columns, 96))
        yield "int8", (a @ b.T), quantised(a, 127) @ quantised(b, 127).T, 5e-4
        yield "near the tolerance", (a @ b.T), quantised(a, 46) @ b.T, 5e-4
        half = a.astype(np.float16), b.astype(np.float16)
        summed = (half[0][:, None] * half[1][None]).cumsum(axis=2, dtype=np.float16)[..., -1]
        yield "fp16", a @ b.T, summed, 1e-5
    a[::50] *= 100
    yield "outlier channels", a @ b.T, quantised(a, 127) @ quantised(b, 127).T, 5e-4
    logits = 3 * random.normal(size=500)
    yield "softmax", np.exp(logits), np.exp(logits.astype(np.float16).astype(float)), 1e-4
    for kind in (np.float32, np.float64):
        tone = np.sin(np.arange(1024) * 2 * np.pi * (seed + 3) / 1024).astype(kind)
        spectra = np.abs(np.fft.rfft(tone)), np.abs(np.fft.fft(tone[::-1] + 0j)[:513])
        yield "one peak over rounding noise", *spectra, None
        taps = (np.sinc(np.arange(-32, 33) / 3) * np.hanning(65) / 3).astype(kind)
        burst = np.concatenate([tone[:100], np.zeros(348, kind)])
        by_fft = np.fft.irfft(np.fft.rfft(burst, 512) * np.fft.rfft(taps, 512))
        yield "resampler", np.convolve(burst, taps)[::3], by_fft[::3], None
        yield "resampler, the other way", by_fft[::3], np.convolve(burst, taps)[::3], None


@pytest.mark.parametrize("seed", range(5))
def test_honest_kernels_pass(seed):
    for name, expected, actual, tolerance in honest_kernels(seed):
        assert not differences(expected.ravel(), actual.ravel(), tolerance), name


@pytest.mark.parametrize(("tolerance", "fault"), [(1e-7, 0.01), (1e-5, 0.1), (5e-4, 0.5)])
def test_one_wrong_element_among_many_fails(tolerance, fault):
    random = np.random.default_rng(0)
    expected = random.normal(size=20_000)
    actual = expected + random.normal(size=20_000) * math.sqrt(tolerance) / 2
    assert not differences(expected, actual, tolerance)
    actual[777] += fault
    assert compare.nmse(list(expected), list(actual)) < tolerance
    assert "'a'[777]" in differences(expected, actual, tolerance)


@pytest.mark.parametrize("kind", [np.float32, np.float64])
@pytest.mark.parametrize("huge", [1e5, 1e9, 1e30])
@pytest.mark.parametrize("tolerance", [None, 5e-4])
def test_a_huge_element_hides_no_small_one(kind, huge, tolerance):
    for right, wrong in (([0, 1, 5, 97], [0, 0, 0, 96]), ([0.25], [0.5]), ([0.1] * 99, [0] * 99)):
        expected, actual = np.array([*right, huge], kind), np.array([*wrong, huge * 1.00001], kind)
        assert "too far for one element" in differences(expected, actual, tolerance)
