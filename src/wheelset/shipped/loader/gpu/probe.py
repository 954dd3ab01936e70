"""Asking the installed drivers for their devices, each in a child of its own."""

from __future__ import annotations

import os

from . import PROBE_SECONDS, drivers, time_limit
from .api_table import APIS
from .children import Pool

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import Any

    from .protocol import Job


def machine(apis: Iterable[str] = APIS) -> dict[str, dict[str, Any]]:
    """Each API's report: the `gpu` table of a machine profile. Nothing is cached."""
    return ask(drivers.find(apis))


def ask(found: Mapping[str, dict[str, Any]], pool: Pool | None = None) -> dict[str, dict[str, Any]]:
    """The report for each result of `drivers.find`. `pool` keeps the children for a self-test."""
    # A child that found its driver where this process's linker would not could pass a backend
    # that cannot be loaded here.
    keep = pool is not None and os.environ.get("LD_LIBRARY_PATH", "") == drivers.library_path()
    jobs: list[Job] = [
        {"api": api, "library": library, "keep": keep and not os.path.isabs(library)}
        for api, driver in found.items()
        if (library := driver.get("library"))
    ]
    reports = dict(found)
    for job, outcome in zip(jobs, (pool or Pool()).run(jobs, time_limit(PROBE_SECONDS))):
        if "error" in outcome:
            reports[job["api"]] = {**outcome, "error": f"its probe {outcome['error']}"}
        else:
            reports[job["api"]] = outcome["value"]
    return reports
