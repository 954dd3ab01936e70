"""Which drivers are installed, from file checks alone, as this runs at every import.

`apis` is the manifest's table of what to look for.
"""

import os

from . import Table, system
from .files import fingerprint


def find(name: str, apis: Table) -> Table:
    """The `library` to open for an API and the `files` that identify it, or an `error`."""
    api = apis[name]
    prefixes = ["", *(f"{root}/lib/" for root in expanded(api["roots"]))]
    for library in (prefix + each for each in api["libraries"] for prefix in prefixes):
        if files := system.locate(library):
            break
    else:
        return {"error": f"no driver is installed ({api['libraries'][0]} was not found)"}
    # Except for CUDA, the system's library only leads to drivers, and is often there without any.
    # One that the user points at may be a driver itself, as on phones.
    is_given = system.is_given(library)
    if api["nodes"] and not (is_given or any(map(os.path.exists, api["nodes"]))):
        return {"error": f"no driver is installed (there is no {api['nodes'][0]})"}
    if api["has_icds"]:
        from . import icd

        vendors = icd.vulkan() if name == "vulkan" else icd.opencl()
        if not (is_given or vendors):
            return {"error": f"no driver is installed ({library} has no ICD file to load)"}
        files += [(fingerprint(each), system.locate(icd.library(each))) for each in vendors]
    return {"library": library, "files": files}


def variables(apis: Table) -> dict[str, str]:
    """The environment variables that steer drivers. A vendor's reach each API that it has."""
    starts = ("LD_PRELOAD", "WHEELSET_TIMEOUT", *(v for a in apis.values() for v in a["variables"]))
    names = [name for name in os.environ if name.startswith(starts) or "VISIBLE_DEV" in name]
    return {name: os.environ.get(name, "") for name in sorted(names)}


def expanded(roots: list[str]) -> list[str]:
    """Paths, in which `$NAME` stands for a variable that may not be set."""
    return list(filter(None, (os.environ.get(r[1:]) if r[:1] == "$" else r for r in roots)))
