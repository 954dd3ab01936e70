"""One probe per API, at the driver's C interface. They run only in children.

In each, `devices(library)` lists devices in the API's own order, with the keys of docs/gpu.md, and
`vocabulary()` names the features (None if devices name their own) and limits that it can report.
"""

import sys
from typing import Any

from .library import DriverError, Library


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


def warm_up(api: str, library: str, index: int) -> bool:
    """Begin what a device's first use would wait for, while the caller goes on to its imports."""
    if start := getattr(probe_of(api), "warm_up", None):
        from threading import Thread

        Thread(target=start, args=(Library(library), index), daemon=True).start()
    return bool(start)
