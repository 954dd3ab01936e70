"""Finding the libraries that a wheel links to and that one of its own dependencies installs."""

from __future__ import annotations

import os
import re
import zipfile
from collections.abc import Collection
from importlib import metadata
from pathlib import Path

from . import state


def note(wheel: Path, needed: Collection[str], rpath: list[str], build: Path, notes: str) -> None:
    """Look in the `build` environment. A library that `rpath` leads to would be bundled."""
    with zipfile.ZipFile(wheel) as archive:
        info = next(p for p in zipfile.Path(archive).iterdir() if p.name.endswith(".dist-info"))
        required = {_name(line) for line in metadata.PathDistribution(info).requires or ()}
    searched = set(map(os.path.realpath, rpath))
    for each in metadata.distributions(path=[*map(str, build.glob("lib/*/site-packages"))]):
        name = _name(each.metadata["Name"])
        for file in each.files or () if name in required else ():
            if file.name in needed and file.parts[0] != "..":
                is_reached = os.path.realpath(os.path.dirname(file.locate())) in searched
                kind = "bundled from" if is_reached else "provided by"
                state.note(notes, file.name, {kind: [f"{name} {each.version}"]})


def _name(requirement: str) -> str:
    return re.sub(r"[-_.]+", "-", re.split(r"[^\w.-]", requirement)[0]).lower()
