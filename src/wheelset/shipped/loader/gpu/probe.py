"""Asking the installed drivers for their devices, each in a child of its own."""

from __future__ import annotations

from . import PROBE_SECONDS, children, drivers, time_limit
from .api_table import APIS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from ..types import Table


def machine(apis: Iterable[str] = APIS) -> dict[str, Table]:
    """Each API's report: the `gpu` table of a machine profile. Nothing is cached."""
    return ask(drivers.find(apis))


def ask(found: dict[str, Table]) -> dict[str, Table]:
    """The report for each result of `drivers.find`."""
    jobs = [{"api": api, "library": d["library"]} for api, d in found.items() if "library" in d]
    reports = dict(found)
    for job, outcome in zip(jobs, children.run(jobs, time_limit(PROBE_SECONDS))):
        reports[job["api"]] = outcome.get("value") or children.blame("its probe", outcome)
    return reports
