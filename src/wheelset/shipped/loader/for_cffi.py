"""Giving cffi the chosen copy of a file of the package. Other files pass through."""

from .linking import LinkedOverlay
from .overlay import wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def install(overlay: LinkedOverlay) -> None:
    def load(usual: "Any", name: "Any", flags: int = 0) -> "Any":
        return usual(overlay.redirect(name, flags), flags)

    def dlopen(usual: "Any", ffi: object, name: "Any", flags: int = 0) -> "Any":
        return usual(ffi, overlay.redirect(name, flags), flags)

    try:
        backend: Any = __import__("_cffi_backend")  # the module that cffi's generated code imports
    except ImportError:
        return
    wrap(backend, "load_library", load)
    if type(backend.FFI) is type:  # no loader has been here yet
        backend.FFI = _mutable(backend.FFI)
    wrap(backend.FFI, "dlopen", dlopen)


def _mutable(base: "Any") -> "Any":
    """Out-of-line modules call `FFI.dlopen`, and a type that is written in C cannot be changed."""

    class LikeBase(type):
        """Compiled modules still make instances of the base."""

        def __instancecheck__(cls, instance: object) -> bool:
            return type.__instancecheck__(base if cls is subclass else cls, instance)

        def __subclasscheck__(cls, other: type) -> bool:
            return type.__subclasscheck__(base if cls is subclass else cls, other)

    names = {"__module__": base.__module__, "__doc__": base.__doc__, "__slots__": ()}
    subclass = LikeBase(base.__name__, (base,), names)
    return subclass
