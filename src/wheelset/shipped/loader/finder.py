"""Serving the Python modules that differ in a variant, and the modules that only a variant has."""

import os
import sys
from importlib.machinery import (
    EXTENSION_SUFFIXES,
    ExtensionFileLoader,
    FileFinder,
    ModuleSpec,
    PathFinder,
    SourceFileLoader,
)

from .overlay import Overlay, join, original_of, wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PREFIX = __name__[: __name__.rpartition(".")[0].rfind(".") + 1]  # of a vendored installation


class Finder:
    def __init__(self, overlay: Overlay) -> None:
        self._overlay, self.wheelset_loader = overlay, __file__
        self._modules = {
            _PREFIX + name: original
            for layer in overlay.layers[1:]
            for name, original in layer["modules"].items()
            if original.endswith(".py") or not os.path.exists(overlay.baseline(original))
        }

    def find_spec(
        self, name: str, path: "Any" = None, target: object = None
    ) -> "ModuleSpec | None":
        original = self._modules.get(name, "")
        if original not in self._overlay.files or (path is None and PathFinder.find_spec(name)):
            return None
        usual, is_package = join(self._overlay.site, original), "/__init__." in original
        directory = os.path.dirname(os.path.dirname(usual) if is_package else usual)
        if path and os.path.realpath(directory) not in map(os.path.realpath, path):
            return None  # this is another copy of the package
        spec = ModuleSpec(name, ExtensionFileLoader(name, usual), origin=usual)
        if original.endswith(".py"):
            spec.loader = SourceFileLoader(name, self._overlay.files[original])
        spec.has_location = True
        spec.submodule_search_locations = [os.path.dirname(usual)] if is_package else None
        return spec


def install(overlay: Overlay) -> None:
    others = [each for each in sys.meta_path if getattr(each, "wheelset_loader", "") != __file__]
    sys.meta_path[:] = [Finder(overlay), *others]
    _serve_added_files(overlay)
    sources = {
        n: n for n in overlay.files if n[-3:] == ".py" and os.path.exists(overlay.baseline(n))
    }

    def get_code(get: "Any", loader: SourceFileLoader, fullname: str) -> "Any":
        """Serve a module that is loaded past the finder, as by its path."""
        if original := original_of(os.fspath(loader.path), overlay.site, sources):
            loader = SourceFileLoader(loader.name, overlay.locate(original))
        return get(loader, fullname)

    if sources:
        wrap(SourceFileLoader, "get_code", get_code)


def _serve_added_files(overlay: Overlay) -> None:
    """Let a directory's finder see a backend's libraries. PyTorch extensions find theirs so."""
    added = [
        (original.rpartition("/")[2].partition(".")[0], join(overlay.site, original))
        for original in overlay.files
        if original.endswith(tuple(EXTENSION_SUFFIXES)) and original not in overlay.common["needs"]
    ]

    def find_spec(find: "Any", finder: FileFinder, fullname: str, target: object = None) -> "Any":
        spec, wanted = find(finder, fullname, target), fullname.rpartition(".")[2]
        for usual in (path for name, path in added if name == wanted and not spec):
            if os.path.realpath(os.path.dirname(usual)) == os.path.realpath(finder.path):
                spec = ModuleSpec(fullname, ExtensionFileLoader(fullname, usual), origin=usual)
                spec.has_location = True
        return spec

    if added:
        wrap(FileFinder, "find_spec", find_spec)
