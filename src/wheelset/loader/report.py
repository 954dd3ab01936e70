"""A choice in words."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any


def describe(explanation: Mapping[str, Any]) -> str:
    lines = [f"{explanation['name']} {explanation['version']}"]
    for kind in ("cpu", "gpu"):
        choice = explanation[kind]
        lines.append(f"{kind.upper()}: {choice['chosen'] or 'none'}")
        lines += [f"  not {name}: {reason}" for name, reason in choice["passed_over"].items()]
    return "\n".join(lines)
