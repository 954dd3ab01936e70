"""Serves `PACKAGE._wheelset` in a development install, whose `.pth` file imports this module.

A release adds a hook to the package's `__init__.py`. Here that file is the project's own source.
"""

from __future__ import annotations

import os
import sys
from importlib.machinery import ModuleSpec

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


class Finder:
    def __init__(self, package: str, loader: str, level: str, below: list[str], stamp: str) -> None:
        """`below` has the values of WHEELSET_CPU that ask for less than `level`.

        `stamp` is the file that names the level of the binaries in the source tree, if any.
        """
        self._package, self._loader = package, loader
        self._level, self._below, self._stamp = level, below, stamp

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name == f"{self._package}._wheelset":
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        if name != self._package:
            return None
        self._require_own_level()
        __import__(f"{self._loader}.active")  # it refuses a CPU that lacks the level
        others = (each for each in sys.meta_path if each is not self and hasattr(each, "find_spec"))
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if spec and spec.submodule_search_locations is None:
            spec.submodule_search_locations = []  # only a package can have a `_wheelset`
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: Any) -> None:
        sys.modules[module.__name__] = __import__(f"{self._loader}.api", fromlist=["cpu"])

    def _require_own_level(self) -> None:
        requested = os.environ.get("WHEELSET_CPU", "").strip().lower().replace("_", "-")
        if requested in self._below:
            raise ImportError(
                f"WHEELSET_CPU is {requested}, but this development install of {self._package} "
                f"has only {self._level}; build another level with `wheelset develop --cpu LEVEL`"
            )
        if os.path.isfile(self._stamp):
            with open(self._stamp, encoding="utf-8") as file:
                in_tree = file.readline().strip()
            if in_tree != self._level:
                raise ImportError(
                    f"{self._package} keeps its binaries in its source tree, where they have since "
                    f"been built for {in_tree}; run `wheelset develop --cpu {self._level}` again"
                )


def start(*settings: Any) -> None:
    if not any(isinstance(each, Finder) for each in sys.meta_path):  # a `.pth` may be read twice
        sys.meta_path.insert(0, Finder(*settings))
