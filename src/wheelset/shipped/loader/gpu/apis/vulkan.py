"""Vulkan, through the loader of vulkan_core.h. No logical device is created."""

from collections.abc import Iterator
from typing import Any

from . import Buffer, Library
from .vulkan_features import CHAINED, CORE, SUBGROUP_OPERATIONS

_ERRORS = {-1: "out of memory", -2: "out of memory", -3: "no device", -9: "no device"}
_KINDS = {1: "integrated", 2: "discrete", 3: "virtual", 4: "cpu"}
_FEATURES_2, _PROPERTIES_2, _DRIVER = 1000059000, 1000059001, 1000196000
_SUBGROUP, _SIZE_CONTROL = 1000094000, 1000225000
_MAINTENANCE_3, _MAINTENANCE_4 = 1000168000, 1000413001
_HEADER = 16  # sType and pNext
_COMPUTE_QUEUE, _COMPUTE_STAGE, _DEVICE_LOCAL = 0x2, 0x20, 0x1

_VULKAN_1_1 = 1 << 22 | 1 << 12

# Layouts and offsets in VkPhysicalDeviceProperties.
CORE_LIMITS = {
    "maxUniformBufferRange": ("I", 320),
    "maxStorageBufferRange": ("I", 324),
    "maxPushConstantsSize": ("I", 328),
    "maxMemoryAllocationCount": ("I", 332),
    "maxBoundDescriptorSets": ("I", 360),
    "maxPerStageDescriptorStorageBuffers": ("I", 372),
    "maxComputeSharedMemorySize": ("I", 512),
    "maxComputeWorkGroupCount": ("3I", 516),
    "maxComputeWorkGroupInvocations": ("I", 528),
    "maxComputeWorkGroupSize": ("3I", 532),
    "minStorageBufferOffsetAlignment": ("Q", 624),
    "nonCoherentAtomSize": ("Q", 792),
}
# The structure type, layout and offset of those that later versions added.
CHAINED_LIMITS = {
    "subgroupSize": (_SUBGROUP, "I", 16),
    "minSubgroupSize": (_SIZE_CONTROL, "I", 16),
    "maxSubgroupSize": (_SIZE_CONTROL, "I", 20),
    "maxMemoryAllocationSize": (_MAINTENANCE_3, "Q", 24),
    "maxBufferSize": (_MAINTENANCE_4, "Q", 16),
}
LIMITS = [*CORE_LIMITS, *CHAINED_LIMITS]
FEATURES = " ".join([CORE, *CHAINED.values(), *SUBGROUP_OPERATIONS]).split()
_PROPERTIES = (
    *((_SUBGROUP, "1.1"), (_MAINTENANCE_3, "1.1"), (_DRIVER, "1.2")),
    *((_SIZE_CONTROL, "1.3"), (_SIZE_CONTROL, "VK_EXT_subgroup_size_control")),
    *((_MAINTENANCE_4, "1.3"), (_MAINTENANCE_4, "VK_KHR_maintenance4")),
)


def devices(vk: Library) -> Iterator[dict[str, Any]]:
    vk.errors, vk.transient = _ERRORS, (-1, -2, -4)
    version, instance = Buffer().put("I", 1 << 22), Buffer()
    if vk.has("vkEnumerateInstanceVersion"):
        vk.require("vkEnumerateInstanceVersion", version)
    application = Buffer(48).put("44xI", version.number())
    vk.require("vkCreateInstance", Buffer(64).put("I20xQ", 1, application.address), 0, instance)
    handles, count = _enumerate(vk, "vkEnumeratePhysicalDevices", 8, instance.number("Q"))
    for handle in handles.numbers(f"{count}Q"):
        yield _device(vk, handle, chains=version.number() >= _VULKAN_1_1)


def _enumerate(vk: Library, function: str, size: int, *arguments: int) -> tuple[Buffer, int]:
    count = Buffer()
    vk.require(function, *arguments, count, 0)
    items = Buffer(size * count.count() + size)
    vk.require(function, *arguments, count, items)
    return items, count.number()


def _chain(
    vk: Library, function: str, handle: int, head: int, kinds: set[int]
) -> dict[int, Buffer]:
    """Have the driver fill one structure of each type."""
    structures, following = {}, 0
    for kind in (*kinds, head):
        structures[kind] = Buffer(2048).put("IQ", kind, following)
        following = structures[kind].address
    vk.call(function, handle, structures[head])
    return structures


def _device(vk: Library, handle: int, chains: bool) -> dict[str, Any]:
    properties, core = Buffer(2048), Buffer(1024)
    vk.call("vkGetPhysicalDeviceProperties", handle, properties)
    vk.call("vkGetPhysicalDeviceFeatures", handle, core)
    major, minor = properties.number() >> 22 & 0x7F, properties.number() >> 12 & 0x3FF
    table, count = _enumerate(vk, "vkEnumerateDeviceExtensionProperties", 260, handle, 0)
    extensions = {table.text(260 * i, 256) for i in range(count)}
    features = _enabled(CORE, core, 0)
    limits = {key: properties.limit(*place) for key, place in CORE_LIMITS.items()}
    driver = f"{properties.number('I', 4):#x}"

    offered = extensions | {f"1.{n}" for n in range(1, 10) if (major, minor) >= (1, n)}
    if chains and "1.1" in offered:
        asked = {kind: names for (kind, gate), names in CHAINED.items() if gate in offered}
        found = _chain(vk, "vkGetPhysicalDeviceFeatures2", handle, _FEATURES_2, set(asked))
        for kind, names in asked.items():
            features |= _enabled(names, found[kind], _HEADER)
        kinds = {kind for kind, gate in _PROPERTIES if gate in offered}
        found = _chain(vk, "vkGetPhysicalDeviceProperties2", handle, _PROPERTIES_2, kinds)
        for key, (kind, layout, offset) in CHAINED_LIMITS.items():
            if kind in found:
                limits[key] = found[kind].limit(layout, offset)
        _, stages, operations = found[_SUBGROUP].numbers("3I", _HEADER)
        if stages & _COMPUTE_STAGE:
            features |= {n for bit, n in enumerate(SUBGROUP_OPERATIONS) if operations >> bit & 1}
        if _DRIVER in found:
            driver = f"{found[_DRIVER].text(20, 256)} {found[_DRIVER].text(276, 256)}"

    device = {
        "name": properties.text(20, 256),
        "kind": _KINDS.get(properties.number("I", 16), "other"),
        "memory": _memory(vk, handle),
        "api": f"{major}.{minor}",
        "driver_name": driver,
        "subgroup_sizes": [limits["subgroupSize"]] if "subgroupSize" in limits else [],
        "features": sorted(features),
        "extensions": sorted(extensions),
        "limits": limits,
    }
    if not _computes(vk, handle):
        device["error"] = "has no compute queue"
    return device


def _enabled(names: str, structure: Buffer, offset: int) -> set[str]:
    return {name for i, name in enumerate(names.split()) if structure.number("I", offset + 4 * i)}


def _memory(vk: Library, handle: int) -> int:
    """The largest heap on the device."""
    memory = Buffer(1024)
    vk.call("vkGetPhysicalDeviceMemoryProperties", handle, memory)
    heaps = [memory.numbers("QI", 264 + 16 * i) for i in range(min(memory.number("I", 260), 16))]
    return max((size for size, flags in heaps if flags & _DEVICE_LOCAL), default=0)


def _computes(vk: Library, handle: int) -> bool:
    count = Buffer()
    vk.call("vkGetPhysicalDeviceQueueFamilyProperties", handle, count, 0)
    families = Buffer(24 * count.count() + 24)
    vk.call("vkGetPhysicalDeviceQueueFamilyProperties", handle, count, families)
    return any(families.number("I", 24 * i) & _COMPUTE_QUEUE for i in range(count.number()))
