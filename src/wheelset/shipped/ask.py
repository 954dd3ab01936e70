"""Prints one library's view of the devices, in the loader's terms. Runs in any Python from 3.9.

Arguments: the API, the library, and the words that start the line with the answer.
"""

from __future__ import annotations

import importlib
import importlib.util
import json
import re
import sys
from collections.abc import Iterator
from typing import Any

Devices = Iterator["dict[str, Any]"]


def cuda(cupy: Any) -> Devices:
    runtime = cupy.cuda.runtime
    version = runtime.driverGetVersion()
    for index, found in enumerate(_properties(cupy)):
        attributes = cupy.cuda.Device(index).attributes  # named as in MaxGridDimX
        yield {
            **_common(found),
            "driver": f"{version // 1000}.{version % 1000 // 10}",
            "architecture": f"sm_{found['major']}{found['minor']}",
            "limits": {_attribute_name(key): value for key, value in attributes.items()},
        }


def _attribute_name(key: str) -> str:
    return "CU_DEVICE_ATTRIBUTE" + re.sub("([A-Z])", r"_\1", key).upper()


def rocm(cupy: Any) -> Devices:
    for found in _properties(cupy):
        yield {**_common(found), "limits": _numbers(found)}


def _properties(cupy: Any) -> list[dict[str, Any]]:
    runtime = cupy.cuda.runtime
    try:
        count = runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        if error.status != 100:  # no device
            raise
        count = 0
    return [runtime.getDeviceProperties(index) for index in range(count)]


def _common(found: dict[str, Any]) -> dict[str, Any]:
    return {
        "name": found["name"].decode().strip(),
        "kind": "integrated" if found["integrated"] else "discrete",
        "memory": found["totalGlobalMem"],
    }


def vulkan(vk: Any) -> Devices:
    def fields(structure: Any) -> dict[str, Any]:
        plain = getattr(structure, "obj", structure)
        return {name: getattr(plain, name) for name in dir(plain)}

    application = vk.VkApplicationInfo(apiVersion=vk.VK_MAKE_VERSION(1, 1, 0))
    instance = vk.vkCreateInstance(vk.VkInstanceCreateInfo(pApplicationInfo=application), None)
    for device in vk.vkEnumeratePhysicalDevices(instance):
        found = vk.vkGetPhysicalDeviceProperties(device)
        version = found.apiVersion
        memory = vk.vkGetPhysicalDeviceMemoryProperties(device)
        heaps = [memory.memoryHeaps[index] for index in range(memory.memoryHeapCount)]
        features = fields(vk.vkGetPhysicalDeviceFeatures(device))
        extensions = vk.vkEnumerateDeviceExtensionProperties(device, None)
        yield {
            "name": found.deviceName.strip(),
            "kind": ("other", "integrated", "discrete", "virtual", "cpu")[found.deviceType],
            "memory": max(h.size for h in heaps if h.flags & vk.VK_MEMORY_HEAP_DEVICE_LOCAL_BIT),
            "api": f"{vk.VK_VERSION_MAJOR(version)}.{vk.VK_VERSION_MINOR(version)}",
            "features": {name: bool(value) for name, value in features.items()},
            "extensions": [extension.extensionName for extension in extensions],
            "limits": _numbers(fields(found.limits)),
        }


def opencl(cl: Any) -> Devices:
    names = ("MAX_COMPUTE_UNITS", "MAX_WORK_GROUP_SIZE", "MAX_WORK_ITEM_SIZES", "LOCAL_MEM_SIZE")
    for platform in cl.get_platforms():
        for device in platform.get_devices():
            limits = {f"CL_DEVICE_{name}": getattr(device, name.lower()) for name in names}
            found = {
                "name": device.name.strip(),
                "api": device.version.split()[1],
                "extensions": device.extensions.split(),
                "limits": limits,
            }
            if device.type & cl.device_type.CPU:
                found["kind"] = "cpu"  # its memory follows what the machine has free
            else:
                found["memory"] = device.global_mem_size
                limits["CL_DEVICE_MAX_MEM_ALLOC_SIZE"] = device.max_mem_alloc_size
            yield found


def _numbers(table: dict[str, Any]) -> dict[str, Any]:
    """The entries that are integers, or three of them."""
    triples = {k: list(v) for k, v in table.items() if hasattr(v, "__len__") and len(v) == 3}
    return {**triples, **{key: value for key, value in table.items() if isinstance(value, int)}}


def answer(api: str, library: str) -> dict[str, Any]:
    if importlib.util.find_spec(library) is None:
        return {"skipped": "is not installed"}
    try:
        module = importlib.import_module(library)
        if library == "cupy" and module.cuda.runtime.is_hip != (api == "rocm"):
            return {"skipped": f"is not built for {api}"}
        return {"devices": list(globals()[api](module))}
    except Exception as error:  # each library has errors of its own
        return {"skipped": f"failed: {type(error).__name__}: {' '.join(str(error).split())[:300]}"}


if __name__ == "__main__":
    print(f"\n{sys.argv[3]}{json.dumps(answer(*sys.argv[1:3]))}", flush=True)
