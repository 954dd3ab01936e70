"""ROCm, through the HIP runtime of hip_runtime_api.h."""

from collections.abc import Iterator
from typing import Any

from . import Buffer, Library

_ERRORS = {
    2: "out of memory",
    35: "the kernel driver is too old",
    100: "no device",
    101: "no device",
}

FEATURES = ()
# Fields of hipDeviceProp_t: the layout, then the offset before HIP 6 and the offset since.
LIMITS = {
    "sharedMemPerBlock": ("Q", 264, 296),
    "regsPerBlock": ("I", 272, 304),
    "warpSize": ("I", 276, 308),
    "maxThreadsPerBlock": ("I", 280, 320),
    "maxThreadsDim": ("3I", 284, 324),
    "maxGridSize": ("3I", 296, 336),
    "multiProcessorCount": ("I", 336, 388),
}
_MEMORY, _ARCHITECTURE, _INTEGRATED = (256, 288), (396, 1160), (652, 396)


def devices(hip: Library) -> Iterator[dict[str, Any]]:
    hip.errors, hip.transient = _ERRORS, (2, 3, 999)
    version, count = Buffer(), Buffer()
    hip.require("hipGetDeviceCount", count)
    hip.require("hipRuntimeGetVersion", version)
    new = hip.has("hipGetDevicePropertiesR0600")
    for index in range(count.count()):
        found = Buffer(8192)
        hip.require(f"hipGetDeviceProperties{'R0600' if new else ''}", found, index)
        limits = {key: found.limit(layout, at[new]) for key, (layout, *at) in LIMITS.items()}
        yield {
            "name": found.text(0, 256),
            "kind": "integrated" if found.number("I", _INTEGRATED[new]) else "discrete",
            "memory": found.number("Q", _MEMORY[new]),
            "driver": f"{version.number() // 10**7}.{version.number() // 10**5 % 100}",
            "architecture": found.text(_ARCHITECTURE[new], 256),
            "subgroup_sizes": [limits["warpSize"]],
            "limits": limits,
        }
