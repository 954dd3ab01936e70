"""One probe per API, at the driver's C interface. They run only in children.

In each, `devices(library)` lists devices in the API's own order, with the keys of docs/gpu.md, and
`vocabulary()` names the features (None if devices name their own) and limits that it can report.
"""

from __future__ import annotations

import sys

from .library import DriverError, Library

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any


def probe_of(api: str) -> Any:
    __import__(f"{__name__}.{api}")
    return sys.modules[f"{__name__}.{api}"]


def ask(api: str, library: str) -> dict[str, Any]:
    """An API's report."""
    try:
        devices = list(probe_of(api).devices(Library(library)))
    except DriverError as error:
        return (
            {"error": str(error), "transient": True} if error.transient else {"error": str(error)}
        )
    return {"devices": [{"index": index, **device} for index, device in enumerate(devices)]}


def warm_up(api: str, library: str, index: int) -> None:
    """Begin what a device's first use would wait for, while the caller goes on to its imports."""
    if start := getattr(probe_of(api), "warm_up", None):
        import _thread

        _thread.start_new_thread(start, (Library(library), index))


def _bundle_the_probes() -> None:
    """Never called. Freezers follow import statements, and not `probe_of`."""
    from . import cuda, metal, opencl, rocm, vulkan  # noqa: F401
