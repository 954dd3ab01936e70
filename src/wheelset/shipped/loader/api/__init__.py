"""What a package may ask about the choice. It imports this as `PACKAGE._wheelset`."""

from .. import active

__all__ = ["backends", "cpu", "explain", "gpu"]

try:
    from .devices import Backend, Device

    __all__ += ["Backend", "Device"]
except ModuleNotFoundError:  # the release has no backends
    pass


def cpu() -> str:
    """The CPU level in use."""
    return str(active.cpu_choice["chosen"])


def gpu() -> "str | None":
    """The backend whose files the package loads, if any."""
    return active.gpus.winner.group if active.gpus and active.gpus.winner else None


def backends() -> "list[Backend]":
    """The usable backends, best first. The first call tests those that the import did not."""
    return [Backend(candidate) for candidate in active.gpus.usable()] if active.gpus else []


explain = active.explain
