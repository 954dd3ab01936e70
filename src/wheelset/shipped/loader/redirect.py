"""Making a package load the chosen copy of each of its files, and no other.

Native code is loaded in three ways. A module is served by a finder. A library that is opened by
path is swapped at the call. A library that another links to is loaded just before that other one,
so that the system finds it already there. Files of other packages are never touched.
"""

from __future__ import annotations

import _frozen_importlib_external as _machinery  # importlib.machinery, without its import time
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

# Search beside the DLL and in the usual safe places, as Python does for its own extensions.
_OPEN_MODE = 0x1100 if sys.platform == "win32" else os.RTLD_NOW | os.RTLD_LOCAL


class Redirect:
    """The chosen layers of a manifest, laid over the package in `site`."""

    def __init__(self, site: str) -> None:
        self.site = site
        self.files: dict[str, str] = {}
        self.modules: dict[str, str] = {}
        self.needs: dict[str, list[str]] = {}
        self._loaded: set[str] = set()

    def add(self, layer: Mapping[str, Any], site: str) -> None:
        """Lay a layer, whose stored files are installed in `site`, over the earlier ones."""
        for original, stored in layer["files"].items():
            self.files[original] = _join(site, stored)
        self.modules.update(layer["modules"])
        self.needs.update(layer["needs"])

    def install(self, openers: Iterable[str]) -> None:
        if not self.files:
            return  # the baseline, exactly as an ordinary build would load it
        if self.modules:
            sys.meta_path.insert(0, self)
        try:
            __import__("_ctypes")
        except ImportError:
            self.needs.clear()  # such a Python cannot probe the CPU either, so this is the baseline
            return
        if "ctypes" in openers:
            # ctypes copies the function when it is imported, so wrap whichever exists by now.
            name = "LoadLibrary" if sys.platform == "win32" else "dlopen"
            self._wrap(__import__("_ctypes"), name)
            if "ctypes" in sys.modules:
                for alias in ("_dlopen", "_LoadLibrary"):
                    self._wrap(__import__("ctypes"), alias)
        if "cffi" in openers:
            try:
                self._wrap(__import__("_cffi_backend"), "load_library")
            except ImportError:
                pass  # it was an optional dependency

    def locate(self, original: str) -> str:
        return self.files.get(original) or _join(self.site, original)

    def prepare(self, original: str) -> str:
        """Load the chosen copies of what a binary links to. Returns its own chosen copy."""
        self._preload(original, {original})
        return self.locate(original)

    def _preload(self, original: str, seen: set[str]) -> None:
        for library in self.needs.get(original, ()):
            if library in seen or library in self._loaded:
                continue
            from .native import open_library

            seen.add(library)
            self._preload(library, seen)
            try:
                open_library(self.locate(library), _OPEN_MODE)
            except OSError:
                # An unchanged library may rely on symbols of the one that links to it, and the
                # system will load it then. In place of a changed one it would load the baseline.
                if library in self.files:
                    raise
            self._loaded.add(library)

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        original = self.modules.get(name)
        if original is None:
            return None
        location, home = self.locate(original), _join(self.site, original)
        is_package = os.path.basename(original).startswith("__init__.")
        loader = _machinery.SourceFileLoader(name, location) if original.endswith(".py") else None
        return _machinery.spec_from_file_location(
            name,
            home if loader else location,
            loader=loader or _ExtensionLoader(name, self, original),
            submodule_search_locations=[os.path.dirname(home)] if is_package else None,
        )

    def _wrap(self, module: ModuleType, name: str) -> None:
        opener: Callable[..., object] | None = getattr(module, name, None)
        if opener is None:
            return

        def open_chosen(path: Any, *arguments: Any) -> object:
            original = self._original(path)
            return opener(self.prepare(original) if original else path, *arguments)

        setattr(module, name, open_chosen)

    def _original(self, path: object) -> str | None:
        """The manifest's name for the file at `path`, if that is one of the package's binaries."""
        if not isinstance(path, (str, bytes, os.PathLike)):
            return None
        path = os.fsdecode(path)
        folder, name = os.path.split(os.path.normcase(path))
        for original in (*self.files, *self.needs):
            home = os.path.normcase(_join(self.site, original))
            if folder and os.path.basename(home) == name and _same(path, home):
                return original
        return None


class _ExtensionLoader(_machinery.ExtensionFileLoader):
    def __init__(self, name: str, redirect: Redirect, original: str) -> None:
        super().__init__(name, redirect.locate(original))
        self._redirect, self._original = redirect, original

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        try:
            self._redirect.prepare(self._original)
        except OSError as error:
            raise ImportError(str(error), name=spec.name) from error
        return super().create_module(spec)

    def exec_module(self, module: ModuleType) -> None:
        # Code looks for its data beside `__file__`. `__spec__.origin` names the copy that runs.
        module.__file__ = _join(self._redirect.site, self._original)
        super().exec_module(module)


def _join(site: str, path: str) -> str:
    return os.path.join(site, *path.split("/"))


def _same(first: str, second: str) -> bool:
    return os.path.normcase(os.path.realpath(first)) == os.path.normcase(os.path.realpath(second))
