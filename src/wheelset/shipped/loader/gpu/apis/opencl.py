"""OpenCL, through cl.h. Queries go by the device's version, as its platform may claim more."""

from collections.abc import Iterator
from typing import Any

from . import Buffer, Library

_ERRORS = {-5: "out of resources", -6: "out of memory", -1001: "no device"}

LIMITS = {
    "CL_DEVICE_MAX_COMPUTE_UNITS": ("I", 0x1002),
    "CL_DEVICE_MAX_WORK_GROUP_SIZE": ("Q", 0x1004),
    "CL_DEVICE_MAX_WORK_ITEM_SIZES": ("3Q", 0x1005),
    "CL_DEVICE_ADDRESS_BITS": ("I", 0x100D),
    "CL_DEVICE_MAX_MEM_ALLOC_SIZE": ("Q", 0x1010),
    "CL_DEVICE_MEM_BASE_ADDR_ALIGN": ("I", 0x1019),
    "CL_DEVICE_MAX_CONSTANT_BUFFER_SIZE": ("Q", 0x1020),
    "CL_DEVICE_LOCAL_MEM_SIZE": ("Q", 0x1023),
}
_TYPE, _MEMORY, _AVAILABLE, _NAME, _DRIVER = 0x1000, 0x101F, 0x1027, 0x102B, 0x102D
_VERSION, _EXTENSIONS, _UNIFIED_MEMORY, _C_FEATURES = 0x102F, 0x1030, 0x1035, 0x106F
_CPU, _GPU, _ALL = 2, 4, 0xFFFFFFFF
_NAME_VERSION_SIZE = 68
# Only vendors' extensions tell a subgroup's size without a compiled kernel.
_SUBGROUPS = {
    "cl_nv_device_attribute_query": ("I", 0x4003),
    "cl_amd_device_attribute_query": ("I", 0x4043),
    "cl_intel_required_subgroup_size": ("8Q", 0x4108),
}


def devices(cl: Library) -> Iterator[dict[str, Any]]:
    cl.errors, cl.transient = _ERRORS, (-5, -6)
    count = Buffer()
    cl.require("clGetPlatformIDs", 0, 0, count)
    platforms = Buffer(8 * count.count() + 8)
    if count.number():
        cl.require("clGetPlatformIDs", count.number(), platforms, 0)
    for platform in platforms.numbers(f"{count.number()}Q"):
        if cl.call("clGetDeviceIDs", platform, _ALL, 0, 0, count) or not count.count():
            continue  # a driver without its hardware
        handles = Buffer(8 * count.number())
        cl.require("clGetDeviceIDs", platform, _ALL, count.number(), handles, 0)
        for handle in handles.numbers(f"{count.number()}Q"):
            yield _device(cl, handle)


def _device(cl: Library, handle: int) -> dict[str, Any]:
    def query(number: int) -> Buffer:
        """The answer, or zeros if the device refuses."""
        answer = Buffer(1 << 15)
        failed = cl.call("clGetDeviceInfo", handle, number, 1 << 15, answer, 0)
        return Buffer(1 << 15) if failed else answer

    version = [*query(_VERSION).text().split(), "", ""][1]  # "OpenCL 2.0 Adreno(TM) 610"
    if not all(part.isdecimal() for part in version.split(".")):
        version = "0.0"
    features = []
    if int(version.partition(".")[0]) >= 3:
        table = query(_C_FEATURES)
        features = [table.text(_NAME_VERSION_SIZE * i + 4, 64) for i in range(256)]
    extensions = query(_EXTENSIONS).text().split()
    sizes = [
        size
        for extension, (layout, number) in _SUBGROUPS.items()
        if extension in extensions
        for size in query(number).numbers(layout)
    ]
    bits = query(_TYPE).number("Q")
    gpu = "integrated" if query(_UNIFIED_MEMORY).number() else "discrete"
    device = {
        "name": query(_NAME).text(),
        "kind": "cpu" if bits & _CPU else gpu if bits & _GPU else "other",
        "memory": query(_MEMORY).number("Q"),
        "api": version,
        "driver_name": query(_DRIVER).text(),
        "subgroup_sizes": list(filter(None, sizes)),
        "features": sorted(filter(None, features)),
        "extensions": sorted(set(extensions)),
        "limits": {key: query(number).limit(layout) for key, (layout, number) in LIMITS.items()},
    }
    if not query(_AVAILABLE).number():
        device["error"] = "is not available"
    return device
