"""One probe per API, at the driver's C interface. They run only in children.

Each `devices(library)` lists devices in the API's own order; docs/gpu.md gives their keys.
"""

from __future__ import annotations

from . import cuda, metal, opencl, rocm, vulkan, vulkan_features
from .library import DriverError, Library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_PROBES = {
    "cuda": cuda.devices,
    "rocm": rocm.devices,
    "metal": metal.devices,
    "vulkan": vulkan.devices,
    "opencl": opencl.devices,
}


def ask(api: str, library: str) -> dict[str, Any]:
    """An API's report."""
    try:
        devices = list(_PROBES[api](Library(library)))
    except DriverError as error:
        return (
            {"error": str(error), "transient": True} if error.transient else {"error": str(error)}
        )
    return {"devices": [{"index": index, **device} for index, device in enumerate(devices)]}


def vocabulary(api: str) -> tuple[list[str] | None, list[str]]:
    """The features and limits that a probe can report. OpenCL's devices name their own features."""
    if api == "cuda":
        return [cuda.PREFIX + f for f in cuda.FEATURES], [cuda.PREFIX + n for n in cuda.LIMITS]
    if api == "vulkan":
        names = " ".join([vulkan_features.CORE, *vulkan_features.CHAINED.values()]).split()
        return names + vulkan_features.SUBGROUP_OPERATIONS, [*vulkan.LIMITS, *vulkan.CHAINED_LIMITS]
    if api == "metal":
        return list(metal.FEATURES), list(metal.LIMITS)
    return ([], list(rocm.LIMITS)) if api == "rocm" else (None, list(opencl.LIMITS))
