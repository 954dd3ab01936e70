"""Testing a backend on this machine: the project's check on it and on the CPU, side by side."""

import os
import sys

from ..compare import differences
from ..manifest import MANIFEST
from . import CHECK_SECONDS, Table, children, system, time_limit


def run(name: str, on: Table, sites: list[str], variable: str) -> Table:
    """The verdict on the backend `name`: empty, or an `error` that may be `transient`.

    `on` has the `api`, the driver's `library`, the index of the `device`, and whether that is
    `shared`. `variable` tells the loader in each child which backend to take on trust.
    """
    uses_site = not (sys.flags.no_site or getattr(sys, "frozen", False))
    job = {"path": _import_path(sites), "site": uses_site}
    env = {"WHEELSET_DEBUG": "0", **system.search_path()}
    jobs = [{**on, **job, "env": {**env, variable: name}}]
    if MANIFEST["check"] and not MANIFEST["gpu_only"]:
        baseline = {"WHEELSET_GPU": "none", "WHEELSET_CPU": MANIFEST["variants"][-1]["level"]}
        jobs.append({**job, "env": {**env, **baseline, variable: "none"}})
    # A GPU in exclusive mode refuses this process until the child has gone.
    options = time_limit(CHECK_SECONDS), not on["shared"]
    on_gpu, *on_cpu = children.run(jobs, *options)
    if "forks" in on_gpu:
        (on_gpu,) = children.run([{**jobs[0], "library": None}], *options)

    if on_cpu and "error" in on_cpu[0]:
        return children.blame("it cannot be compared: on the CPU, the check", on_cpu[0])
    if "error" in on_gpu:
        return children.blame("its check" if MANIFEST["check"] else "loading it", on_gpu)
    wrong = on_cpu and differences(on_cpu[0]["value"], on_gpu["value"], MANIFEST["tolerance"])
    more = f" (and {len(wrong) - 1} more)" if len(wrong) > 1 else ""
    return {"error": f"it computes wrong numbers: {wrong[0]}{more}"} if wrong else {}


def _import_path(sites: list[str]) -> list[str]:
    """This process's path, less the user's own directories, whose modules could shadow others."""

    def real(path: str) -> str:
        try:
            return os.path.realpath(path)
        except OSError:  # the working directory was deleted
            return path

    script = getattr(sys.modules.get("__main__"), "__file__", None) or ""
    own = {real(os.path.dirname(real(script)) if script else ""), real("")} - set(map(real, sites))
    entries = [real(entry) for entry in (*sys.path, *sites) if isinstance(entry, str)]
    return [entry for entry in dict.fromkeys(entries) if entry not in own]
