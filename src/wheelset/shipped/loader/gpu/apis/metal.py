"""Metal, through the Objective-C runtime that its framework links to."""

from collections.abc import Iterator
from ctypes import c_bool, c_char_p, c_uint64
from typing import Any

from . import Library

FEATURES = {
    **{f"MTLGPUFamilyApple{number}": 1000 + number for number in range(1, 11)},
    **{f"MTLGPUFamilyCommon{number}": 3000 + number for number in range(1, 4)},
    "MTLGPUFamilyMac2": 2002,
    "MTLGPUFamilyMetal3": 5001,
    "MTLGPUFamilyMetal4": 5002,
}
LIMITS = ("maxBufferLength", "maxThreadgroupMemoryLength")


def devices(metal: Library) -> Iterator[dict[str, Any]]:
    def selector(name: str) -> int:
        return int(metal.call("sel_registerName", name.encode(), result=c_uint64))

    def send(target: int, name: str, *arguments: int, result: Any = c_uint64) -> Any:
        """An unknown message would raise an exception that cannot be caught, so ask first."""
        ask = selector("respondsToSelector:")
        if not metal.call("objc_msgSend", target, ask, selector(name), result=c_bool):
            return 0
        return metal.call("objc_msgSend", target, selector(name), *arguments, result=result)

    # MTLCreateSystemDefaultDevice would need CoreGraphics, and wake a laptop's second GPU.
    array = metal.call("MTLCopyAllDevices", result=c_uint64)
    for index in range(send(array, "count")):
        device = send(array, "objectAtIndex:", index)
        name = send(send(device, "name"), "UTF8String", result=c_char_p) or b""
        families = [
            k for k, n in FEATURES.items() if send(device, "supportsFamily:", n, result=c_bool)
        ]
        shared = any(send(device, key, result=c_bool) for key in ("hasUnifiedMemory", "isLowPower"))
        yield {
            "name": name.decode(errors="replace"),
            "kind": "integrated" if shared else "discrete",
            "memory": send(device, "recommendedMaxWorkingSetSize"),
            "api": next((f"{n}.0" for n in (4, 3) if f"MTLGPUFamilyMetal{n}" in families), "2.0"),
            "subgroup_sizes": [32] if "MTLGPUFamilyApple7" in families else [],
            "features": families,
            "limits": {key: send(device, key) for key in LIMITS},
        }
