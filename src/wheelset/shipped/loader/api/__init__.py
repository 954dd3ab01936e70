"""What a package may ask about the choice. It imports this as `PACKAGE._wheelset`."""

from .. import active
from ..manifest import MANIFEST

__all__ = ["backends", "cpu", "explain", "gpu"]

try:
    from .devices import Backend, Device

    __all__ += ["Backend", "Device"]
except ModuleNotFoundError:  # the release has no backends
    pass


def cpu() -> str:
    """The CPU level in use."""
    name: str = active.cpu_choice["chosen"]
    return next((each["level"] for each in MANIFEST["variants"] if each["name"] == name), name)


def gpu() -> "str | None":
    """The backend whose files the package loads, if any."""
    return active.gpus.winner.group if active.gpus and active.gpus.winner else None


def backends() -> "list[Backend]":
    """The usable backends, best first. The first call tests those that the import did not."""
    return [Backend(candidate) for candidate in active.gpus.usable()] if active.gpus else []


explain = active.explain
