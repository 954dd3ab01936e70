"""Linux lets a process use AMX only after it has asked, with arch_prctl(ARCH_REQ_XCOMP_PERM)."""

import sys

from . import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .types import Rules

STATE = 0x60000


def refused(features: "list[str]", rules: "Rules") -> "list[str]":
    """Ask, if any of `features` needs it. Returns those that the kernel denies."""
    tiles = [name for name in features if rules[name].get("state", 0) & STATE]
    if not tiles or sys.platform != "linux" or not native.SYSTEM:
        return []
    arch_prctl, request_permission, tile_data = 158, 0x1023, 18
    return tiles if native.call("syscall", arch_prctl, request_permission, tile_data) else []
