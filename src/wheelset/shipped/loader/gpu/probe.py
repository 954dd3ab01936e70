"""Asking the installed drivers for their devices, each in a child of its own."""

from __future__ import annotations

from . import PROBE_SECONDS, children, drivers, time_limit
from .rules import APIS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any


def machine(apis: Iterable[str] = APIS) -> dict[str, dict[str, Any]]:
    """Each API's report: the `gpu` table of a machine profile. Nothing is cached."""
    return ask(drivers.find(apis))


def ask(found: Mapping[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """The report for each result of `drivers.find`."""
    jobs = [{"api": api, "library": d["library"]} for api, d in found.items() if "library" in d]
    reports = dict(found)
    # A probe holds nothing on the device, so there is no need to see it go.
    for job, outcome in zip(jobs, children.run(jobs, time_limit(PROBE_SECONDS), grace=0.005)):
        if "error" in outcome:
            reports[job["api"]] = {**outcome, "error": f"its probe {outcome['error']}"}
        else:
            reports[job["api"]] = outcome["value"]
    return reports
