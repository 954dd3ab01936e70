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
        lines += [f"  {describe_device(device)}" for device in choice.get("devices", ())]
        lines += [f"  not {name}: {reason}" for name, reason in choice["passed_over"].items()]
    return "\n".join(lines)


def describe_device(device: Mapping[str, Any]) -> str:
    memory = (device.get("memory") or 0) / 2**30
    return f"device {device['index']}: {device['name']} ({device['kind']}, {memory:.1f} GiB)"
