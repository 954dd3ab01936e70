"""Giving ctypes and cffi the chosen copy of a library that they open by its usual path.

Only a package with a shared library that differs per variant needs this. Other files pass through.
"""

import os
import sys

from .overlay import DEFAULT_MODE, join, same

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .imports import Finder
    from .overlay import Overlay


class Openers:
    def __init__(self, overlay: "Overlay") -> None:
        self._overlay = overlay
        self._by_name: dict[str, list[str]] = {}
        for original in overlay.binaries():
            name = os.path.normcase(original.rpartition("/")[2])
            self._by_name.setdefault(name, []).append(original)

    def install(self, finder: "Finder") -> None:
        for name, wrap in (("ctypes", self._wrap_ctypes), ("_cffi_backend", self._wrap_cffi)):
            if sys.modules.get(name):
                wrap(sys.modules[name])
            else:
                finder.after_import[name] = wrap
                finder.install()

    def _chosen(self, path: "Any", mode: "int | None") -> "Any":
        if not isinstance(path, (str, bytes, os.PathLike)):
            return path
        given = os.fsdecode(path)
        directory, name = os.path.split(os.path.normcase(given))
        if sys.platform == "win32":
            name, mode = name if "." in name else f"{name}.dll", DEFAULT_MODE
        elif not (mode or 0) & os.RTLD_LAZY:
            mode = (mode or 0) | os.RTLD_NOW
        if directory:
            for original in self._by_name.get(name, ()):
                if same(os.path.join(directory, name), join(self._overlay.site, original)):
                    return self._overlay.prepare(original, mode or DEFAULT_MODE)
        return path

    def _wrap_ctypes(self, ctypes: "Any") -> None:
        initialise, chosen = ctypes.CDLL.__init__, self._chosen

        def __init__(self: "Any", name: "Any", *arguments: "Any", **options: "Any") -> None:
            mode = arguments[0] if arguments else options.get("mode", ctypes.DEFAULT_MODE)
            has_handle = (arguments[1] if arguments[1:] else options.get("handle")) is not None
            path = name if has_handle else chosen(name, mode & ~getattr(os, "RTLD_LAZY", 0))
            initialise(self, path, *arguments, **options)
            if path is not name:
                self._name = os.fspath(name)

        ctypes.CDLL.__init__ = __init__

    def _wrap_cffi(self, backend: "Any") -> None:
        load_library, base, chosen = backend.load_library, backend.FFI, self._chosen

        def load(name: "Any", flags: int = 0) -> "Any":
            return load_library(chosen(name, flags), flags)

        class AnyFFI(type(base)):  # type: ignore[misc]
            def __instancecheck__(cls, instance: object) -> bool:
                return isinstance(instance, base)  # compiled modules make theirs without us

        class FFI(base, metaclass=AnyFFI):  # type: ignore[valid-type,misc]
            """Out-of-line modules call this type's own `dlopen`, which cannot be replaced."""

            def dlopen(self, name: "Any", flags: int = 0) -> "Any":
                return super().dlopen(chosen(name, flags), flags)

        backend.load_library, backend.FFI = load, FFI
