"""Serves `PACKAGE._wheelset` in a development install, whose `.pth` file imports this module.

A release adds a hook to the package's `__init__.py`. Here that file is the project's own source.
"""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from typing import Any


class Finder:
    def __init__(self, package: str, loader: str) -> None:
        self._package, self._loader = package, loader

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name == f"{self._package}._wheelset":
            imports = __import__(f"{self._loader}.imports", fromlist=["public_spec"])
            spec: ModuleSpec | None = imports.public_spec(name)
            return spec
        if name != self._package:
            return None
        __import__(f"{self._loader}.active")  # it refuses a CPU that lacks the level
        others = (each for each in sys.meta_path if each is not self and hasattr(each, "find_spec"))
        spec = next(filter(None, (each.find_spec(name, path, target) for each in others)), None)
        if spec and spec.submodule_search_locations is None:
            spec.submodule_search_locations = []  # only a package can have a `_wheelset`
        return spec


def start(package: str, loader: str) -> None:
    if not any(isinstance(each, Finder) for each in sys.meta_path):  # a `.pth` may be read twice
        sys.meta_path.insert(0, Finder(package, loader))
