"""The numbers that a project's `check()` returns, and whether two sets of them agree."""

from __future__ import annotations

import math
from fnmatch import fnmatchcase
from itertools import islice

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import Any

DEFAULT_TOLERANCE = 1e-7
MAX_NUMBERS = 5_000_000

_SHAPE = "check() must return {name: [numbers]}"


def validate(returned: object) -> dict[str, list[float]]:
    """What `check()` returned, as plain lists. Raises ValueError if it has the wrong shape."""
    if not isinstance(returned, dict):
        raise ValueError(f"{_SHAPE}, not {type(returned).__name__}")
    numbers = {}
    room = MAX_NUMBERS
    for name, values in returned.items():
        if not isinstance(name, str):
            raise ValueError(f"{_SHAPE}, but the name {name!r} is not a string")
        numbers[name] = _floats(name, values, room + 1)
        room -= len(numbers[name])
        if room < 0:
            raise ValueError(f"check() returned more than the limit of {MAX_NUMBERS:,} numbers")
    if room == MAX_NUMBERS:
        raise ValueError(f"{_SHAPE}, but it returned no numbers")
    return numbers


def _floats(name: str, values: Any, most: int) -> list[float]:
    wrong = f"{_SHAPE}, but {name!r} is not a flat sequence of real numbers"
    if isinstance(values, (str, dict, set)) or getattr(values, "ndim", 1) != 1:
        raise ValueError(wrong)
    try:
        items = list(islice(values, most))
        # float() would parse text, and would drop the imaginary part of NumPy's numbers.
        if any(issubclass(k, (str, bytes)) or "complex" in k.__name__ for k in {*map(type, items)}):
            raise ValueError(wrong)
        return list(map(float, items))
    except (TypeError, OverflowError):
        raise ValueError(wrong) from None


def differences(
    expected: Mapping[str, Sequence[float]],
    actual: Mapping[str, Sequence[float]],
    tolerance: Mapping[str, float],
) -> list[str]:
    """Each way in which `actual` departs from the baseline's numbers; empty if they agree."""
    found = [f"{name!r} is missing" for name in expected if name not in actual]
    for name, values in actual.items():
        if name not in expected:
            found.append(f"{name!r} is not among the baseline's results")
        elif len(values) != len(expected[name]):
            found.append(f"{name!r} has {len(values)} numbers, the baseline {len(expected[name])}")
        elif not all(map(math.isfinite, values)):
            found.append(f"{name!r} holds NaN or infinity")
        elif not all(map(math.isfinite, expected[name])):
            found.append(f"the baseline's {name!r} holds NaN or infinity")
        else:
            error, allowed = nmse(expected[name], values), tolerance_for(name, tolerance)
            if error > allowed:
                found.append(
                    f"{name!r} has a normalised mean squared error of {error:.3g} "
                    f"against the baseline; the tolerance is {allowed:g}"
                )
    return found


def tolerance_for(name: str, tolerance: Mapping[str, float]) -> float:
    """The entry for exactly this name, or else for the longest glob that matches it."""
    if name in tolerance:
        return tolerance[name]
    globs = [glob for glob in tolerance if fnmatchcase(name, glob)]
    return tolerance[max(globs, key=len)] if globs else DEFAULT_TOLERANCE


def nmse(expected: Sequence[float], actual: Sequence[float]) -> float:
    """The squared error over the squared size of `expected`, for finite numbers."""
    scale = max(map(abs, expected), default=0.0)
    if not scale:
        return math.inf if any(actual) else 0.0
    # Scaled first, so that neither huge nor tiny numbers are lost when they are squared.
    scaled = [value / scale for value in expected]
    ratio = math.dist(scaled, [value / scale for value in actual]) / math.hypot(*scaled)
    return ratio * ratio
