"""Telling the user about the choice."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def warn(name: str, message: str) -> None:
    """Unless the program has set up logging, this goes to standard error."""
    import logging

    logging.getLogger(f"wheelset.{name}").warning("%s: %s", name, message)


def describe(explanation: "dict[str, Any]") -> str:
    lines = [f"{explanation['name']} {explanation['version']}"]
    for kind in ("cpu", "gpu"):
        choice = explanation[kind]
        lines.append(f"{kind.upper()}: {choice['chosen'] or 'none'}")
        lines += [f"  {describe_device(device)}" for device in choice.get("devices", ())]
        lines += [f"  not {name}: {reason}" for name, reason in choice["passed_over"].items()]
    return "\n".join(lines)


def describe_device(device: "dict[str, Any]") -> str:
    memory = (device.get("memory") or 0) / 2**30
    return f"device {device['index']}: {device['name']} ({device['kind']}, {memory:.1f} GiB)"
