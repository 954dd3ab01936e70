"""Finding an installed GPU toolkit, by its headers."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, TypedDict


class Wanted(TypedDict):
    """A toolkit's catalogue entry, with the libraries that one project needs."""

    name: str
    program: str | None
    header: str
    macro: str | None
    versions: tuple[int, int]
    roots: list[str]
    libraries: dict[str, str]
    """The header of each."""


class Found(NamedTuple):
    root: Path
    program: Path | None


def find(wanted: Wanted, environment: Mapping[str, str], first: Path | None = None) -> Found:
    """The first installation that has all it should. Raises LookupError with what each lacks."""
    lacks = []
    for root in dict.fromkeys(_roots(wanted, environment, first)):
        header = _header(root, wanted["header"])
        program = _program(root, wanted["program"])
        if header is None or (wanted["program"] and program is None):
            continue
        version = _version(header, wanted["macro"])
        missing = [name for name, each in wanted["libraries"].items() if not _header(root, each)]
        if wanted["macro"] and not wanted["versions"][0] <= version <= wanted["versions"][1]:
            lacks.append(f"the one in {root} has {wanted['macro']} {version}")
        elif missing:
            lacks.append(f"the one in {root} lacks {' and '.join(missing)}")
        else:
            return Found(root, program)
    absent = f"{wanted['program']} is not on PATH" if wanted["program"] else "none is installed"
    raise LookupError("; ".join(lacks) or absent)


def _roots(wanted: Wanted, environment: Mapping[str, str], first: Path | None) -> Iterator[Path]:
    if first:
        yield first
    if wanted["program"]:
        for directory in environment.get("PATH", "").split(os.pathsep):
            if path := shutil.which(wanted["program"], path=directory or None):
                yield Path(path).parents[1]
                yield Path(path).resolve().parents[1]
    for root in wanted["roots"]:
        if expanded := environment.get(root[1:]) if root.startswith("$") else root:
            yield Path(expanded)


def _header(root: Path, name: str) -> Path | None:
    # Linux distributions keep libraries such as NCCL apart from the toolkit.
    places = [root / "include", *sorted(root.glob("targets/*/include")), root / "Include"]
    if name.startswith(("nccl", "cudnn")):
        places += [Path("/usr/include"), *Path("/usr/include").glob("*-linux-gnu")]
    return next((place / name for place in places if (place / name).is_file()), None)


def _program(root: Path, name: str | None) -> Path | None:
    path = name and shutil.which(name, path=root / "bin")
    return Path(path) if path else None


def _version(header: Path, macro: str | None) -> int:
    found = re.search(rf"#\s*define\s+{macro}\s+(\d+)", header.read_text(errors="replace"))
    return int(found[1]) if found else 0
