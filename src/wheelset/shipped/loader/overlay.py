"""Which copy of each of a package's files this process uses, and getting it loaded.

A library that others link to cannot simply be opened first: it would bind its symbols without them.
So on Linux the loader opens a *stub*, an empty library whose DT_NEEDED lists the binary and then
its libraries, chosen copies in place of the baseline's, in the order in which the dynamic linker
would have found them. All then bind as in an ordinary wheel. Windows and macOS bind each symbol to
a named library, so there the libraries are opened one by one.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from .types import Layer

if sys.platform == "win32":
    # Search beside the DLL and in the usual safe places, as Python does for its own extensions.
    DEFAULT_MODE = _PRELOAD_MODE = 0x1100
else:
    DEFAULT_MODE = os.RTLD_NOW | os.RTLD_LOCAL
    # dyld hides a library that was opened with RTLD_LOCAL, but never one that another needs.
    _PRELOAD_MODE = os.RTLD_NOW | os.RTLD_GLOBAL if sys.platform == "darwin" else DEFAULT_MODE


class Overlay:
    """The chosen layers of a manifest, laid over the package in `site`."""

    def __init__(self, site: str, common: "Layer") -> None:
        self.site, self._common = site, common
        self.on_fallback: Callable[[str], None] | None = None
        """Told why the baseline is used after all. Without it, a copy that fails is an error."""
        self.before_open: Callable[[str], None] | None = None
        self._in_use = False
        self.reset()

    def reset(self) -> None:
        """Go back to the baseline."""
        self._baseline = {n: join(self.site, path) for n, path in self._common["files"].items()}
        self.files: dict[str, str] = {}
        """The path of each file that is not the baseline's."""
        self.modules = dict(self._common["modules"])
        self.needs = dict(self._common["needs"])
        self._links: dict[str, str] = {}
        self._stubs: dict[str, str] = {}
        self._ready: set[str] = set()

    def add(self, layer: "Layer", site: str, cpu: str) -> None:
        """Lay a layer that is installed in `site` over the others. `cpu` is the CPU variant."""
        self.files.update({name: join(site, stored) for name, stored in layer["files"].items()})
        self.modules.update(layer["modules"])
        self.needs.update(layer["needs"])
        self._links.update(layer.get("links", {}))
        # A stub reaches the core's files by relative paths.
        stubs = layer.get("stubs", {}).get(cpu, {}) if site == self.site else {}
        if layer["files"] and (stubs or site != self.site):
            self._stubs = {name: join(site, stored) for name, stored in stubs.items()}

    def locate(self, original: str) -> str:
        """The chosen copy of a file, given its path in an ordinary wheel."""
        original = self._links.get(original, original)
        return self.files.get(original) or self.baseline(original)

    def baseline(self, original: str) -> str:
        return self._baseline.get(original) or join(self.site, original)

    def binaries(self) -> "list[str]":
        """The files that must be opened through `prepare`."""
        return [*self.needs, *self._links]

    def obstacle(self) -> "str | None":
        """Why the chosen copies cannot be used in this process, if that is known already."""
        for original, path in self.files.items():
            if not os.access(path, os.R_OK):
                return f"{path} is missing"
            if original in self.needs and (reason := self._superseded(original)):
                return reason
        return None

    def prepare(self, original: str, mode: int = DEFAULT_MODE) -> str:
        """Load a binary's chosen copy with those of its libraries. Returns the path to open."""
        original = self._links.get(original, original)
        closure = [] if original in self._ready else self._closure(original, {original})
        replaced = [name for name in closure if name in self.files]
        if not replaced:
            return self.locate(original)
        try:
            from . import native
        except ImportError:  # the dynamic linker still finds the libraries that are loaded
            return self.locate(original)

        for name in replaced:
            # A file that only a backend has cannot give way to the baseline's.
            if (reason := self._superseded(name)) and os.path.exists(self.baseline(name)):
                if self._fall_back(reason):
                    return self.locate(original)
                del self.files[name]  # two copies would each have their own state
                self._stubs.clear()
        try:
            self._open(original, closure, mode)
        except OSError as error:
            if self._in_use or not self.on_fallback:
                raise
            # If the baseline fails too, the fault is not the variant's, and is the one to show.
            native.open_library(self.baseline(original), mode)
            self._fall_back(f"it did not load: {error}")
        else:
            self._in_use = True
            self._ready.add(original)
        return self.locate(original)

    def _closure(self, original: str, seen: "set[str]") -> "list[str]":
        """A binary after all that it links to."""
        found = []
        for library in self.needs.get(original, ()):
            if library not in seen:
                seen.add(library)
                found += self._closure(library, seen)
        return [*found, original]

    def _open(self, original: str, closure: "list[str]", mode: int) -> None:
        from .native import open_library

        if self.before_open:
            for name in closure:
                self.before_open(name)
        if original in self._stubs:
            return open_library(self._stubs[original], mode)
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
        return open_library(self.locate(original), mode)

    def _superseded(self, original: str) -> "str | None":
        """Whether the dynamic linker would, or did, take another file than the chosen copy."""
        try:
            from .native import is_loaded
        except ImportError:
            return None
        name = self._common.get("names", {}).get(original)
        if is_loaded(self.baseline(original)) or (name and is_loaded(name)):
            is_ours = is_loaded(self.files[original])
            return None if is_ours else f"another copy of {original} was loaded first"
        if name and sys.platform == "linux":
            for directory in filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(":")):
                path = os.path.join(directory, name)
                # musl searches there before any RPATH, so even the baseline or a copy of it counts.
                if os.path.isfile(path) and (
                    self._common.get("musl") or not _is_copy(path, self.baseline(original))
                ):
                    return f"LD_LIBRARY_PATH leads to {path}"
        return None

    def _fall_back(self, reason: str) -> bool:
        """Use the baseline, unless code of the variant is loaded already."""
        if self._in_use or not self.on_fallback:
            return False
        self.reset()
        self.on_fallback(reason)
        return True


def _is_copy(path: str, other: str) -> bool:
    return os.path.isfile(other) and os.path.getsize(path) == os.path.getsize(other)


def join(site: str, path: str) -> str:
    return os.path.join(site, *path.split("/"))


def same(first: str, second: str) -> bool:
    if first == second:
        return True
    return os.path.normcase(os.path.realpath(first)) == os.path.normcase(os.path.realpath(second))
