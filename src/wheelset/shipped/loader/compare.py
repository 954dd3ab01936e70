"""The results that a project's `check()` returns, and whether two sets of them agree."""

import math
import struct
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import compress, count, islice
from operator import ne, sub
from typing import Any, Union

# A string holds the Python literal of what JSON cannot carry: text, bytes or a huge integer.
Value = Union[bool, int, float, str]

DEFAULT_TOLERANCE = 1e-7
MAX_VALUES = 5_000_000

# One element may be off by this many times the relative error that the tolerance allows overall.
_ELEMENT_FACTOR = 4
# An element near zero may be off by this many times the error that larger elements show.
_CANCELLATION_FACTOR = 3
# Rounding noise as a share of the largest element: in half, single and double precision.
_NOISE = (("e", 2.0**-10), ("f", 2.0**-22), ("d", 2.0**-46))
# However large the largest element is, it excuses no error greater than this.
_LARGEST_NOISE = 1e-3
# This many elements give a quartile closely enough, and are quick to sort.
_SAMPLE = 10_000


def values(given: Any) -> list[Value]:
    """One result, as a list that marshal and JSON carry exactly."""
    found = items(given)
    return found if {*map(type, found)} == {float} else list(map(_value, found))


def items(given: Any) -> list[Any]:
    is_sequence = hasattr(given, "__iter__") or hasattr(given, "__getitem__")
    if isinstance(given, str) or getattr(given, "ndim", None) == 0 or not is_sequence:
        return [given]
    if hasattr(given, "tolist"):  # an array, which converts its elements much faster than we can
        return list(given[: MAX_VALUES + 1].tolist())
    return list(islice(given, MAX_VALUES + 1))


def _value(item: Any) -> Value:
    if hasattr(item, "tolist"):  # a scalar of NumPy or the like
        item = item.tolist()
    if isinstance(item, bool):
        return item
    if isinstance(item, (str, bytes, bytearray)):
        return ascii(str.__str__(item) if isinstance(item, str) else bytes(item))
    if hasattr(item, "__index__"):
        number: int = item.__index__()
        return number if abs(number) < 2**63 else hex(number)  # where some JSON libraries stop
    return float(item)


def differences(
    expected: Mapping[str, Sequence[Value]],
    actual: Mapping[str, Sequence[Value]],
    tolerance: Mapping[str, float],
    reference: str = "the baseline",
) -> list[str]:
    """Each way in which `actual` departs from the results of `reference`; empty if they agree."""
    found = [f"{name!r} is missing" for name in expected if name not in actual]
    for name, got in actual.items():
        allowed = tolerance_for(name, tolerance)
        if name not in expected:
            found.append(f"{name!r} is not among {reference}'s results")
        elif problem := _difference(expected[name], got, allowed, reference):
            found.append(f"{name!r}{problem}")
    return found


def tolerance_for(name: str, tolerance: Mapping[str, float]) -> float:
    """The entry for exactly this name, or else for the longest glob that matches it."""
    globs = [name] if name in tolerance else [g for g in tolerance if fnmatchcase(name, g)]
    return tolerance[max(globs, key=len)] if globs else DEFAULT_TOLERANCE


def _difference(
    expected: Sequence[Any], actual: Sequence[Any], allowed: float, reference: str
) -> "str | None":
    def element(index: int) -> str:
        return f"[{index}] {_contrast(expected[index], actual[index], reference)}"

    def differing() -> Iterator[int]:
        return compress(count(), map(ne, expected, actual))

    first = next(differing(), None)
    if len(actual) != len(expected):
        detail = "" if first is None else f"; {element(first)}"
        return f" has {len(actual)} values, {reference} {len(expected)}{detail}"
    places: Sequence[int] = range(len(actual))
    right, got = expected, actual
    if {*map(type, expected), *map(type, actual)} != {float}:
        for index in differing():
            if type(expected[index]) is not float or type(actual[index]) is not float:
                share = f"{len(list(differing()))} of {len(actual)} differ"
                hint = "; a tolerance applies only to floats" if allowed > DEFAULT_TOLERANCE else ""
                return f"{element(index)} ({share}){hint}"
        places = [index for index in places if type(expected[index]) is float]
        right, got = [expected[index] for index in places], [actual[index] for index in places]
    for numbers in (got, right):
        if not all(map(math.isfinite, numbers)):
            index = list(map(math.isfinite, numbers)).index(False)
            return f"{element(places[index])}; NaN and infinity always fail"
    if first is None:
        return None

    outlier, error = _first_outlier(right, got, allowed), nmse(right, got)
    if error > allowed:
        return (
            f"{element(first if outlier is None else places[outlier])}; the normalised mean "
            f"squared error is {error:.3g}, and the tolerance {allowed:g}"
        )
    if outlier is not None:
        return f"{element(places[outlier])}, too far for one element at a tolerance of {allowed:g}"
    return None


def _first_outlier(
    expected: Sequence[float], actual: Sequence[float], allowed: float
) -> "int | None":
    """The first element whose own error is too large.

    The bound is relative to the element. But an element near zero is often a difference of large
    terms and inherits their absolute error, so it gets a floor, which no single huge element sets.
    """
    share = _ELEMENT_FACTOR * math.sqrt(allowed)
    errors, sizes = list(map(abs, map(sub, actual, expected))), list(map(abs, expected))
    sample = sorted(filter(None, sizes[:: len(sizes) // _SAMPLE | 1])) or [0.0]
    floor = share * sample[(len(sample) - 1) // 4]
    suspects = [i for i, error in enumerate(errors) if error > floor and error > share * sizes[i]]
    if not suspects:
        return None
    accepted = sorted(error for error, size in zip(errors, sizes) if error <= share * size)
    floor = max(
        _CANCELLATION_FACTOR * accepted[-2] if len(accepted) > 1 else 0.0,
        min(max(sizes) * min(_noise([*expected, *actual]), share), _LARGEST_NOISE),
    )
    return next((index for index in suspects if errors[index] > floor), None)


def _noise(values: list[float]) -> float:
    """The rounding noise of the narrowest format that holds every value exactly."""
    for code, noise in _NOISE:
        layout = struct.Struct(f"={len(values)}{code}")
        try:
            if list(layout.unpack(layout.pack(*values))) == values:
                return noise
        except OverflowError:
            pass
    return 0.0


def nmse(expected: Sequence[float], actual: Sequence[float]) -> float:
    """The squared error over the squared size of `expected`, for finite numbers."""
    scale = max(map(abs, expected), default=0.0)
    if not scale:
        return math.inf if any(actual) else 0.0
    # Scaled first, so that neither huge nor tiny numbers are lost when they are squared.
    scaled = [value / scale for value in expected]
    ratio = math.dist(scaled, [value / scale for value in actual]) / math.hypot(*scaled)
    return ratio * ratio


def _contrast(expected: Any, actual: Any, reference: str) -> str:
    """Two values in words. Of long text, only the part where it first differs is shown."""
    from ast import literal_eval

    right, got = (literal_eval(v) if isinstance(v, str) else v for v in (expected, actual))
    where = ""
    if isinstance(right, (str, bytes)) and type(got) is type(right) and len(right) + len(got) > 80:
        pairs = enumerate(zip(right, got))
        start = next((i for i, (a, b) in pairs if a != b), min(len(right), len(got)))
        right, got, where = right[start : start + 20], got[start : start + 20], f"from {start} on "
    return f"{where}is {_brief(got)}, {reference}'s {_brief(right)}"


def _brief(value: object) -> str:
    # Python refuses to write an integer of thousands of digits in decimal.
    text = hex(value) if isinstance(value, int) and value.bit_length() > 256 else ascii(value)
    return text if len(text) <= 100 else f"{text[:48]}...{text[-48:]}"
