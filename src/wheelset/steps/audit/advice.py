"""Advice on an instruction finding: the flags that reached the file, or an exemption to paste."""

import glob
import json
import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from pathlib import Path

from wheelset.workspace.source import is_build_file

_WHOLE_CPU = re.compile(
    r"-m(?:arch|cpu)=(?!x86-64(?!-v)|armv8-a(?!\+))[\w.+-]+|[/-]arch:\w+|-xHost|target-cpu=[\w-]+"
)
_FLAG = re.compile(rf"(?<![\w-])(?:{_WHOLE_CPU.pattern}|-m[\w.-]+)")
_IMPLYING = ("sse3", "ssse3", "sse4.1", "sse4.2", "avx", "avx2", "avx512f")
"""The flag of each of these turns on those before it."""
_IMPLIED = {"fma": "avx", "f16c": "avx", "sse4": "sse4.2", "avxvnni": "avx2"}
_NOT_SETTING = ("#", "//", "message(", "check_c")  # comments, and CMake that only tells or asks
_UNSTRIPPED = b"crtstuff.c\0"
"""GCC's start-up file, which is named in every symbol table that names the others."""
_SHOWN = 4
_MAX_BYTES = 1 << 20

_REMOVE = "Remove such flags from the build: wheelset passes each variant's own."


def prebuilt(file: str) -> str:
    return (
        f"{file} was copied in from the build machine, so no flag of this project reached it. "
        "Link to a build of it for the baseline CPU."
    )


def hints(
    root: Path,
    paths: Iterable[str],
    file: str,
    content: bytes,
    features: Set[str],
    compiled: Mapping[str, Sequence[str]],
) -> list[str]:
    """What gave `file` these features. `compiled` has the sources that each flag was given for."""
    lines = [at for at in _build_lines(root, paths) if _enables(at[2], features)]
    found = []
    for flag, sources in compiled.items():
        names = [Path(source).name for source in sources]
        if _UNSTRIPPED in content:
            names = [name for name in names if f"{name}\0".encode() in content]
        if names and _enables(flag, features):
            found.append(f"{flag} reached {_some(names)}")
            found += [f"{path}:{line} sets {f}" for path, line, f, _ in lines if f == flag][:_SHOWN]
    if not found:
        # A compiler that is called by its path escapes the record. Debug information lists its
        # flags, or the line that sets one may name the file.
        stem = posixpath.basename(file).partition(".")[0]
        found = [
            f"{path}:{line} sets {flag}"
            for path, line, flag, text in lines
            if f" {flag} ".encode() in content or re.search(rf"\b{re.escape(stem)}\b", text)
        ][:_SHOWN]
    if found:
        return [*found, _REMOVE]
    return [
        f"No CPU flag of the build explains {file}; "
        "look for assembly, `target` attributes and prebuilt code."
    ]


def exemption(file: str, symbols: Iterable[str]) -> str:
    """A table for pyproject.toml. JSON's strings and arrays are TOML's too."""
    names = [glob.escape(symbol) for symbol in symbols]
    name = re.sub(
        r"(?:-[0-9a-f]{8}|\.cp(?:ython-)?3\d+|\.abi3).*", "*", glob.escape(posixpath.basename(file))
    )
    return (
        f"If a CPU test does come before these functions of {file}, add to pyproject.toml:\n"
        "[[tool.wheelset.exempt]]\n"
        f"file = {json.dumps(name, ensure_ascii=False)}\n"
        f"symbols = {json.dumps(names, ensure_ascii=False)}\n"
        'reason = "the code tests the CPU before it calls these"'
    )


def _enables(flag: str, features: Set[str]) -> bool:
    name = flag.removeprefix("-m")
    if _WHOLE_CPU.match(flag) or name in features:
        return True
    top = "avx512f" if name.startswith("avx512") else _IMPLIED.get(name, name)
    implied = _IMPLYING[: _IMPLYING.index(top) + 1] if top in _IMPLYING else ()
    return not features.isdisjoint([*implied, *(["popcnt"] if "sse4.2" in implied else [])])


def _some(names: list[str]) -> str:
    return ", ".join(names[:_SHOWN]) + (
        f" and {len(names) - _SHOWN} more" if names[_SHOWN:] else ""
    )


def _build_lines(root: Path, paths: Iterable[str]) -> Iterator[tuple[str, int, str, str]]:
    """The path, line number, flag and line of each setting, those nearest the root first."""
    for name in sorted(filter(is_build_file, paths), key=lambda name: (name.count("/"), name)):
        path = root / name
        if path.is_file() and path.stat().st_size <= _MAX_BYTES:
            for number, line in enumerate(path.read_text("utf-8", "replace").split("\n"), 1):
                if not line.lstrip().startswith(_NOT_SETTING):
                    yield from ((name, number, flag, line) for flag in _FLAG.findall(line))
