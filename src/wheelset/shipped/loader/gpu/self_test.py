"""Testing a backend on this machine: the project's check on it and on the CPU, side by side."""

from __future__ import annotations

import os
import sys

from ..compare import differences
from . import drivers, interpreter
from .api_table import api_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable
    from typing import Any

    from ..types import Manifest
    from .children import Pool
    from .protocol import Job, Outcome
    from .selection import Candidate


def run(
    manifest: Manifest, site: str, variable: str, backend: Candidate, pool: Pool, limit: float
) -> dict[str, Any]:
    """The verdict: empty, or an `error` that may be `transient`.

    `variable` tells the loader in each child which backend to take on trust.
    """
    path = _import_path((site, backend.site))

    def job(own: dict[str, str]) -> Job:
        variables = {"WHEELSET_DEBUG": "0", **own}
        if sys.platform == "linux":
            variables["LD_LIBRARY_PATH"] = drivers.library_path()
        uses_site = not sys.flags.no_site and bool(interpreter())
        return {"path": path, "site": uses_site, "variables": variables}

    jobs = [job({variable: backend.name})]
    jobs[0].update({"api": api_of(backend.name), "device": backend.devices[0]["index"]})
    if manifest.get("check"):
        baseline = manifest["variants"][-1]["level"]
        jobs.append(job({variable: "none", "WHEELSET_GPU": "none", "WHEELSET_CPU": baseline}))
    # A GPU in exclusive mode refuses this process until the child has gone.
    may_be_exclusive = not backend.devices[0].get("shared")
    on_gpu, *on_cpu = pool.run(jobs, limit, wait_for_exit=may_be_exclusive)
    if "needs_new_child" in on_gpu:
        (on_gpu,) = pool.run(jobs[:1], limit, wait_for_exit=may_be_exclusive)

    if not on_cpu:
        return _blame("loading it", on_gpu) if "error" in on_gpu else {}
    if "error" in on_cpu[0]:
        return _blame("there is nothing to compare it with: on the CPU, the check", on_cpu[0])
    if "error" in on_gpu:
        return _blame("its check", on_gpu)
    wrong = differences(on_cpu[0]["value"], on_gpu["value"], manifest.get("tolerance", {}))
    if not wrong:
        return {}
    more = f" (and {len(wrong) - 1} more)" if len(wrong) > 1 else ""
    return {"error": f"it computes wrong numbers: {wrong[0]}{more}"}


def _blame(subject: str, outcome: Outcome) -> dict[str, Any]:
    return {**outcome, "error": f"{subject} {outcome['error']}"}


def _import_path(sites: Iterable[str]) -> list[str]:
    """This process's path, less the user's own directories, whose modules could shadow others."""
    script = getattr(sys.modules.get("__main__"), "__file__", None) or ""
    own = {_real(os.path.dirname(_real(script)) if script else ""), _real("")}
    own -= set(map(_real, sites))
    entries = [_real(entry) for entry in (*sys.path, *sites) if isinstance(entry, str)]
    return [entry for entry in dict.fromkeys(entries) if entry not in own]


def _real(path: str) -> str:
    try:
        return os.path.realpath(path)
    except OSError:  # the working directory was deleted
        return path
