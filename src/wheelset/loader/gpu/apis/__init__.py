"""One probe per API, at the driver's C interface. They run only in children.

Each `devices(library)` lists devices in the API's own order; docs/gpu.md gives their keys.
"""

from __future__ import annotations

from . import cuda, metal, opencl, rocm, vulkan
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
        return {"error": str(error), "passing": True} if error.passing else {"error": str(error)}
    return {"devices": [{"index": index, **device} for index, device in enumerate(devices)]}
