"""Finding bytes in a file of any size, in little memory."""

from collections.abc import Iterator
from pathlib import Path

_CHUNK = 4 << 20


def offsets(path: Path, *needles: bytes) -> Iterator[tuple[bytes, int]]:
    """Each needle that occurs, with where."""
    overlap = max(map(len, needles)) - 1
    with path.open("rb") as file:
        for start in range(0, path.stat().st_size, _CHUNK):
            file.seek(start)
            chunk = file.read(_CHUNK + overlap)
            for needle in needles:
                at = -1
                while 0 <= (at := chunk.find(needle, at + 1)) < _CHUNK:
                    yield needle, start + at


def holds(path: Path, needle: bytes) -> bool:
    return any(offsets(path, needle))
