"""Which copy of each of a package's files this process uses, and getting it loaded.

A file's *original* is its path in the ordinary wheel, relative to site-packages.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .types import Any, Callable, Layer


class Overlay:
    """The chosen layers of a manifest, laid over the package in `site`."""

    def __init__(self, site: str, common: "Layer") -> None:
        self.site, self.common = site, common
        self.on_fallback: Callable[[str, str], None] | None = None
        """Gets the reason and the remedy. Without it, a copy that does not load is an error."""
        self.before_open: Callable[[str], None] = lambda original: None
        self._loaded: set[str] = set()
        self.reset()

    def reset(self) -> None:
        """Go back to the baseline."""
        self.files: dict[str, str] = {}
        self.layers = [self.common]

    def add(self, layer: "Layer", site: str, variant: str) -> None:
        """Lay a variant's layer, which is installed in `site`, over the others."""
        self.files.update({name: join(site, stored) for name, stored in layer["files"].items()})
        self.layers.append(layer)

    def locate(self, original: str) -> str:
        return self.files.get(original) or self.baseline(original)

    def baseline(self, original: str) -> str:
        return join(self.site, self.common["files"].get(original, original))

    def check(self) -> None:
        """Fall back to the baseline if a chosen copy cannot be used, unless one is loaded."""
        if self.on_fallback and not self._loaded:
            for original, path in list(self.files.items()):
                if not os.access(path, os.R_OK):
                    return self.on_fallback(f"{path} is missing", "Install the package again")
                if original in self.common["needs"] and (conflict := self._conflict(original)):
                    return self.on_fallback(*conflict)
        return None

    def prepare(self, original: str, mode: int = getattr(os, "RTLD_NOW", 0)) -> str:
        """Load a binary's chosen copy. Returns the path to open."""
        self.check()
        try:
            if self.files and original not in self._loaded and self._load(original, mode):
                self._loaded.add(original)
        except OSError as error:
            if self._loaded or not self.on_fallback:
                raise
            from .native import open_library

            open_library(self.baseline(original), mode)  # if this fails too, its error is shown
            self.on_fallback(f"the variant did not load: {error}", "Install the package again")
        return self.locate(original)

    def _load(self, original: str, mode: int) -> bool:
        """Returns whether that loaded a variant's code."""
        from .native import open_library

        if original in self.files:
            open_library(self.files[original], mode)
        return original in self.files

    def _conflict(self, original: str) -> "tuple[str, str] | None":
        """Why the process would hold another copy beside the chosen one, and the remedy."""
        from .native import is_loaded

        if is_loaded(self.baseline(original)):
            return f"another copy of {original} was loaded first", "Import the package before that"
        return None


def original_of(path: str, site: str, installed: "dict[str, str]") -> "str | None":
    """Which file a path leads to, through any links. `installed` maps paths to originals."""
    real = os.path.normcase(os.path.realpath(path))
    names = os.path.basename(os.path.normcase(path)), os.path.basename(real)
    for stored, original in installed.items():
        is_namesake = os.path.normcase(stored.rpartition("/")[2]) in names
        if is_namesake and os.path.normcase(os.path.realpath(join(site, stored))) == real:
            return original
    return None


def wrap(owner: object, name: str, replacement: "Callable[..., Any]") -> None:
    """Send calls of a function to `replacement`, which gets the function as its first argument."""
    # Another package's loader may wrap the same function in another thread. `threading` is slow to
    # import, so the loaders share a spin lock.
    token = object()
    try:
        while vars(sys).setdefault("_wheelset_lock", token) is not token:
            pass
        _wrap(owner, name, replacement)
    finally:
        if vars(sys).get("_wheelset_lock") is token:
            del vars(sys)["_wheelset_lock"]


def _wrap(owner: object, name: str, replacement: "Callable[..., Any]") -> None:
    function = link = getattr(owner, name)
    while hasattr(link, "__wrapped__"):
        if getattr(link, "wheelset_loader", None) == __file__:  # from an earlier import
            link.replacement = replacement
            return
        link = link.__wrapped__

    def wrapper(*arguments: "Any", **options: "Any") -> "Any":
        return vars(wrapper)["replacement"](function, *arguments, **options)

    for attribute in ("__module__", "__name__", "__qualname__", "__doc__"):
        setattr(wrapper, attribute, getattr(function, attribute, None))  # functools is slow
    vars(wrapper).update(__wrapped__=function, wheelset_loader=__file__, replacement=replacement)
    setattr(owner, name, wrapper)


def join(site: str, path: str) -> str:
    return os.path.join(site, *path.split("/"))
