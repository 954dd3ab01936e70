"""Finding the lines of a project's build files that ask for more than a variant's level."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from wheelset.workspace.source import is_build_file

_WHOLE_CPU = (
    r"-m(?:arch|cpu)=(?!x86-64(?!-v)|armv8-a(?!\+))[\w.+-]+|[/-]arch:\w+|-xHost|target-cpu="
)
_ONE_FEATURE = (
    r"-m(?:s?sse[34]|avx|fma|f16c|bmi|lzcnt|popcnt|movbe|aes|pclmul|sha|adx|amx|cx16|gfni)"
)
_FLAG = re.compile(rf"(?<![\w-])(?:{_WHOLE_CPU}|{_ONE_FEATURE}[\w.-]*)")
_NOT_SETTING = ("#", "//", "message(", "check_c")  # comments, and CMake that only tells or asks
_MAX_LINES = 8
_MAX_BYTES = 1 << 20

_ADVICE = (
    "Remove such flags from the build: wheelset passes each variant's own. If the code tests the "
    "CPU before it runs these instructions, add a [[tool.wheelset.exempt]] table with the reason."
)


def hints(root: Path, paths: Iterable[str], features: set[str]) -> list[str]:
    """The likeliest lines first, and then what to do."""
    likely = {"-march=native", "-mcpu=native", *(f"-m{feature}" for feature in features)}
    found = sorted(
        _flags(root, paths), key=lambda at: (at[0].count("/"), likely.isdisjoint(at[2]), at[:2])
    )
    shown = [f"{path}:{line} sets {' '.join(flags)}" for path, line, flags in found[:_MAX_LINES]]
    if len(found) > _MAX_LINES:
        shown.append(f"and {len(found) - _MAX_LINES} more lines set such flags")
    if not found:
        shown.append("No build file sets a CPU flag; look at prebuilt libraries and at CFLAGS.")
    return [*shown, _ADVICE]


def _flags(root: Path, paths: Iterable[str]) -> Iterator[tuple[str, int, list[str]]]:
    for name in filter(is_build_file, paths):
        path = root / name
        if path.is_file() and path.stat().st_size <= _MAX_BYTES:
            for number, line in enumerate(path.read_text("utf-8", "replace").split("\n"), 1):
                if not line.lstrip().startswith(_NOT_SETTING) and (flags := _FLAG.findall(line)):
                    yield name, number, flags
