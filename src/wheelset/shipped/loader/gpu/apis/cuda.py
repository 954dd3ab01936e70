"""CUDA, through the driver API of cuda.h. The driver applies CUDA_VISIBLE_DEVICES itself."""

from collections.abc import Iterator
from typing import Any

from . import Buffer, Library

_ERRORS = {
    2: "out of memory",
    34: "no driver is installed, only the toolkit's stub library",
    46: "the GPU is busy",
    100: "no device",
    802: "the system is not ready yet",
    803: "the driver's library and kernel module are of different versions",
    804: "the compatibility driver does not support this GPU",
}
_TRANSIENT = (2, 3, 46, 802, *range(805, 811), 999)

LIMITS = {
    "CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK": 1,
    "CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X": 2,
    "CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y": 3,
    "CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z": 4,
    "CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X": 5,
    "CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y": 6,
    "CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z": 7,
    "CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK": 8,
    "CU_DEVICE_ATTRIBUTE_TOTAL_CONSTANT_MEMORY": 9,
    "CU_DEVICE_ATTRIBUTE_WARP_SIZE": 10,
    "CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK": 12,
    "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT": 16,
    "CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 97,
}
FEATURES = {
    "CU_DEVICE_ATTRIBUTE_UNIFIED_ADDRESSING": 41,
    "CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY": 83,
    "CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH": 95,
    "CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED": 115,
    "CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH": 120,
}
_INTEGRATED, _COMPUTE_MODE, _MAJOR, _MINOR = 18, 20, 75, 76
_DEFAULT, _PROHIBITED = 0, 2


def devices(cuda: Library) -> Iterator[dict[str, Any]]:
    cuda.errors, cuda.transient = _ERRORS, _TRANSIENT
    version, count = Buffer(), Buffer()
    cuda.require("cuInit", 0)
    cuda.require("cuDriverGetVersion", version)
    cuda.require("cuDeviceGetCount", count)
    driver = f"{version.number() // 1000}.{version.number() % 1000 // 10}"
    for index in range(count.count()):
        handle = Buffer()
        cuda.require("cuDeviceGet", handle, index)
        yield _device(cuda, handle.number(), driver)


def warm_up(cuda: Library, index: int) -> None:
    """Create the context that every CUDA library in a process shares."""
    handle = Buffer()
    failed = cuda.call("cuInit", 0) or cuda.call("cuDeviceGet", handle, index)
    if not failed and cuda.has("cuDevicePrimaryCtxRetain"):
        cuda.call("cuDevicePrimaryCtxRetain", Buffer(), handle.number())


def _device(cuda: Library, handle: int, driver: str) -> dict[str, Any]:
    def attribute(number: int) -> int:
        value = Buffer()  # an older driver refuses newer attributes
        return 0 if cuda.call("cuDeviceGetAttribute", value, number, handle) else value.number()

    name, memory = Buffer(256), Buffer()
    cuda.require("cuDeviceGetName", name, 256, handle)
    cuda.require("cuDeviceTotalMem_v2", memory, handle)
    device = {
        "name": name.text(),
        "kind": "integrated" if attribute(_INTEGRATED) else "discrete",
        "memory": memory.number("Q"),
        "driver": driver,
        "architecture": f"sm_{attribute(_MAJOR)}{attribute(_MINOR)}",
        "shared": attribute(_COMPUTE_MODE) == _DEFAULT,
        "subgroup_sizes": [attribute(LIMITS["CU_DEVICE_ATTRIBUTE_WARP_SIZE"])],
        "features": [key for key, number in FEATURES.items() if attribute(number)],
        "limits": {key: attribute(number) for key, number in LIMITS.items()},
    }
    if attribute(_COMPUTE_MODE) == _PROHIBITED:
        device["error"] = "is in the compute mode that prohibits all work"
    return device
