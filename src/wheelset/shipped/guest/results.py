"""Holding what `check()` returns to its documented shape, which the loader then takes on trust."""

from typing import Any

from ..loader import compare

_SHAPE = "check() must return {name: [numbers]}"
_TEXT = (str, bytes, bytearray)


def validate(returned: object) -> dict[str, list[compare.Value]]:
    """The results as the loader would convert them. Raises ValueError for a wrong shape."""
    if not isinstance(returned, dict):
        raise ValueError(f"{_SHAPE}, not {type(returned).__name__}")
    results = {}
    room = compare.MAX_VALUES
    for name, given in returned.items():
        if not isinstance(name, str):
            raise ValueError(f"{_SHAPE}, but the name {name!r} is not a string")
        try:
            items, size = _items(given)
            room -= size
            if room >= 0:
                results[str(name)] = compare.values(items)
        except (TypeError, OverflowError):
            raise ValueError(
                f"{_SHAPE}, but {name!r} is not a real number, boolean, string or bytes, "
                "nor a flat sequence of them"
            ) from None
        if room < 0:
            limit = f"{compare.MAX_VALUES:,}"
            raise ValueError(f"check() returned more than the limit of {limit} values")
    if room == compare.MAX_VALUES:
        raise ValueError(f"{_SHAPE}, but it returned no numbers")
    return results


def _items(given: Any) -> tuple[list[Any], int]:
    """A result's items, and how much of the limit they take."""
    if isinstance(given, (dict, set, frozenset)) or getattr(given, "ndim", 0) not in (0, 1):
        raise TypeError
    items = compare.items(given)
    kinds = {*map(type, items)}
    if any("complex" in kind.__name__ or "clong" in kind.__name__ for kind in kinds):
        raise TypeError  # float() would drop the imaginary part of NumPy's numbers
    texts = items if any(issubclass(kind, _TEXT) for kind in kinds) else ()
    return items, len(items) + sum(len(each) for each in texts if isinstance(each, _TEXT))
