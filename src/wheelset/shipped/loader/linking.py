"""Loading a binary together with the chosen copies of the libraries that it links to.

A library that others link to cannot simply be opened first: it would bind its symbols without them.
So on Linux the loader opens a *stub*, an empty library whose DT_NEEDED lists the binary and then
its libraries, chosen copies in place of the baseline's, in the order in which the dynamic linker
would have found them. All then bind as in an ordinary wheel. Windows and macOS bind each symbol to
a named library, so there the libraries are opened one by one.
"""

import os
import sys

from .overlay import Overlay, join, original_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .types import Layer, Manifest

_NOW = getattr(os, "RTLD_NOW", 0)
# dyld hides a library that was opened with RTLD_LOCAL, but never one that another needs.
_PRELOAD_MODE = _NOW | os.RTLD_GLOBAL if sys.platform == "darwin" else _NOW


class LinkedOverlay(Overlay):
    def reset(self) -> None:
        super().reset()
        self._needs = dict(self.common["needs"])
        self._links: dict[str, str] = {}
        self._stubs: dict[str, str] = {}

    def add(self, layer: "Layer", site: str, variant: str) -> None:
        super().add(layer, site, variant)
        self._needs.update(layer["needs"])
        self._links.update(layer["links"])
        # The CPU variant's layer has the stubs. They reach the libraries by relative paths.
        self._stubs = dict(self.layers[1]["stubs"].get(variant, {})) if site == self.site else {}

    def locate(self, original: str) -> str:
        return super().locate(self._links.get(original, original))

    def prepare(self, original: str, mode: int = _NOW) -> str:
        return super().prepare(self._links.get(original, original), mode)

    def redirect(self, name: object, mode: int) -> object:
        """The path to give ctypes or cffi in place of `name`, which may be anything they take."""
        if isinstance(name, (str, bytes, os.PathLike)) and os.path.dirname(
            path := os.fsdecode(name)
        ):
            if sys.platform == "win32" and not os.path.splitext(path)[1]:
                path += ".dll"
            binaries = {each: each for each in (*self._needs, *self._links)}
            if original := original_of(path, self.site, binaries):
                return self.prepare(original, mode)
        return name

    def _load(self, original: str, mode: int) -> bool:
        from .native import open_library

        closure = self._closure(original, {original})
        for name in closure:
            if name in self.files and self._conflict(name):
                del self.files[name]  # it is too late to fall back, and a library must exist once
                self._stubs.clear()
        if not any(name in self.files for name in closure):
            return False
        for name in closure:
            self.before_open(name)
        if original in self._stubs:
            open_library(join(self.site, self._stubs[original]), mode)
            return True
        # On Linux a binary in the core finds its unchanged libraries by itself.
        needs_help = sys.platform != "linux" or not self.locate(original).startswith(self.site)
        if needs_help or any(name in self.files for name in closure[:-1]):
            for library in closure[:-1]:
                try:
                    open_library(self.locate(library), _PRELOAD_MODE)
                except OSError:
                    # An unchanged one may use symbols of the binary, and is then loaded with it.
                    if library in self.files:
                        raise
        open_library(self.locate(original), mode)
        return True

    def _closure(self, original: str, seen: "set[str]") -> "list[str]":
        """A binary, after all of the package's libraries that it links to."""
        found = []
        for library in self._needs.get(original, ()):
            if library not in seen:
                seen.add(library)
                found += self._closure(library, seen)
        return [*found, original]

    def _conflict(self, original: str) -> "tuple[str, str] | None":
        from .native import is_loaded

        name, baseline = self.common["names"].get(original), self.baseline(original)
        # A file that only a backend has cannot give way to the baseline's.
        if is_loaded(self.files[original]) or original not in self.common["needs"]:
            return None
        if name and is_loaded(name):
            return f"another copy of {original} was loaded first", "Import the package before that"
        search_path = os.environ.get("LD_LIBRARY_PATH", "") if sys.platform == "linux" else ""
        for path in (os.path.join(d, name) for d in search_path.split(":") if d and name):
            # musl searches there before any RPATH, so even the baseline or a copy of it counts.
            if os.path.isfile(path) and (
                self.common["musl"] or os.path.getsize(path) != os.path.getsize(baseline)
            ):
                return f"LD_LIBRARY_PATH leads to {path}", "Take its directory out of the variable"
        return super()._conflict(original)


def features_in_use(manifest: "Manifest", site: str) -> "list[str]":
    """Those of a variant that is mapped already. A subinterpreter may be unable to probe."""
    try:
        with open("/proc/self/maps", "rb") as file:
            mapped = os.fsdecode(file.read())
    except OSError:
        return []
    seen: set[str] = set()
    features: list[str] = []
    for variant in reversed(manifest["variants"]):  # higher variants share lower ones' files
        own = set(variant["layer"]["files"].values()) - seen
        if any(f"{os.path.realpath(join(site, path))}\n" in mapped for path in own):
            features = manifest["levels"][variant["level"]]
        seen |= own
    return list(features)
