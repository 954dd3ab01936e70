"""What a package may ask about the choice. It imports this as `PACKAGE._wheelset`."""

from __future__ import annotations

from . import active

__all__ = ["cpu"]


def cpu() -> str:
    """The CPU level in use."""
    level: str = active.cpu_choice["chosen"]
    return level
