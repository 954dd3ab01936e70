"""Finding the device that a GPU target means."""

from collections.abc import Mapping
from typing import Any

import msgspec

from wheelset.formats.manifest import Backend
from wheelset.planning.catalogue.targets import Target
from wheelset.shipped.loader.gpu import rules
from wheelset.shipped.loader.gpu.api_table import api_of
from wheelset.steps.verify.runtimes import Unavailable


def device(target: Target, backend: Backend, report: Mapping[str, Any]) -> str:
    """The name of the device that the loader will take, if that is what the target claims.

    Raises `Unavailable` otherwise.
    """
    wanted = {"name": backend.name, "requires": msgspec.to_builtins(backend.requires)}
    usable, reasons = rules.rank([wanted], {api_of(backend.name): report}, backend.name)
    if not usable:
        raise Unavailable(reasons[backend.name])
    best = usable[backend.name][0]
    name: str = best["name"]
    if best["kind"] == "cpu" and not target.software:
        raise Unavailable(f"there is no GPU; {name} runs on the CPU")
    if best["kind"] != "cpu" and target.software:
        raise Unavailable(f"the software driver could not be selected over {name}")
    sizes = best.get("subgroup_sizes", [])
    if target.subgroup_size and sizes != [target.subgroup_size]:
        raise Unavailable(f"{name} has subgroups of {sizes}, not {target.subgroup_size}")
    for limit, value in target.limits.items():
        if (actual := best.get("limits", {}).get(limit)) != value:
            raise Unavailable(f"{name} has a {limit} of {actual}, not {value}")
    return name
