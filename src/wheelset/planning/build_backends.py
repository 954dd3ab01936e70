"""What wheelset must know about each PEP 517 build backend. One that is not listed works too."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from packaging.utils import canonicalize_name


@dataclass(frozen=True)
class Traits:
    defines: Literal["cmake", "meson"] = "cmake"
    """Whether `defines` go into CMAKE_ARGS or into Meson's `setup-args`."""
    build_directory: str | None = None
    """The setting that replaces its random build directory, which would defeat ccache."""
    archives_commit: bool = False
    """Whether its sdist is the last commit, and not the files as they are."""
    crosses_systems: bool = True
    """Whether it can build for another operating system than that of the Python that runs it."""
    finds_modules: bool = True
    """Whether it may take a Python file at the top of the project for a module, and ship it."""


_BACKENDS = {
    "scikit_build_core": Traits(build_directory="build-dir", finds_modules=False),
    "mesonpy": Traits(
        defines="meson",
        build_directory="build-dir",
        archives_commit=True,
        crosses_systems=False,
        finds_modules=False,
    ),
    "maturin": Traits(crosses_systems=False, finds_modules=False),
    "setuptools": Traits(crosses_systems=False),
}
_WRAPPED = {
    "meson-python": "mesonpy",
    "scikit-build-core": "scikit_build_core",
    "maturin": "maturin",
}


def of(build_backend: str) -> Traits:
    """The entry for a value of `build-system.build-backend`."""
    return _BACKENDS.get(build_backend.partition(".")[0], Traits())


def behind(build_backend: str, requires: Iterable[str]) -> str:
    """The backend that a project's own, in-tree backend passes its work on to, if it is known."""
    names = names_in(requires)
    return next((backend for name, backend in _WRAPPED.items() if name in names), build_backend)


def names_in(requirements: Iterable[str]) -> set[str]:
    """The canonical names. An invalid requirement is for the build to report."""
    return {canonicalize_name(re.split(r"[^\w.-]", each.strip())[0]) for each in requirements}
