"""Giving ctypes the chosen copy of a file of the package. Other files pass through."""

import os

from .linking import LinkedOverlay
from .overlay import wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def install(overlay: LinkedOverlay) -> None:
    try:
        import ctypes
    except ImportError:  # in a subinterpreter, whose modules must still be of the main one's level
        return

    def initialise(usual: "Any", /, self: "Any", name: "Any", *more: "Any", **named: "Any") -> None:
        given = {**dict(zip(("mode", "handle"), more)), **named}
        mode = given.get("mode", ctypes.DEFAULT_MODE) & ~getattr(os, "RTLD_LAZY", 0)
        path = name if given.get("handle") is not None else overlay.redirect(name, mode)
        usual(self, path, *more, **named)
        if path is not name:
            self._name = os.fspath(name)  # documented, in spite of its underscore

    wrap(ctypes.CDLL, "__init__", initialise)
