"""The choice for this process. Importing this module makes it, once, under Python's import lock."""

from __future__ import annotations

import os
import sys

from . import cpu
from .choice import choose_cpu
from .manifest import MANIFEST
from .redirect import Redirect

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .gpu.selection import Candidate, Selection

_FOLDER = os.path.dirname(os.path.abspath(__file__))
SITE = os.path.dirname(_FOLDER)


def _choose_cpu() -> dict[str, Any]:
    """Choose, and choose again if the kernel will not let this process use what was chosen."""
    while True:
        choice = choose_cpu(MANIFEST, machine, os.environ.get("WHEELSET_CPU", ""))
        refused = cpu.permit(MANIFEST["levels"][choice["chosen"]], MANIFEST["features"])
        if not refused:
            return choice
        machine["cpu"]["features"] = [f for f in machine["cpu"]["features"] if f not in refused]


def _choose_gpu() -> Selection | None:
    if not MANIFEST.get("backends"):
        return None
    from .gpu.selection import Selection

    return Selection(MANIFEST, SITE, cpu_choice["features"])


def layers(backend: Candidate | None) -> Redirect:
    """The package's files with the chosen CPU variant laid over them, and then a backend."""
    variant = next(v for v in MANIFEST["variants"] if v["name"] == cpu_choice["chosen"])
    files = Redirect(SITE)
    files.add(MANIFEST["common"], SITE)
    files.add(variant["layer"], SITE)
    if backend:
        files.add(backend.layer, backend.site)
    return files


def explain() -> dict[str, Any]:
    """The choice and every reason, as `python -m PACKAGE._wheelset --json` prints them."""
    return {
        "name": MANIFEST["name"],
        "version": MANIFEST["version"],
        "cpu": cpu_choice,
        "gpu": gpus.choice() if gpus else gpu_choice,  # `backends()` may have learnt more since
    }


def import_module(name: str) -> None:
    """Replace the stand-in for an extension module that no package encloses with the real one."""
    stand_in = sys.modules.pop(name)
    __import__(name)
    # Another thread may already be waiting with the stand-in in hand.
    vars(stand_in).update({k: v for k, v in vars(sys.modules[name]).items() if k != "__spec__"})
    if name == MANIFEST["package"] and not hasattr(sys.modules[name], "__path__"):
        sys.modules[name].__path__ = [os.path.join(_FOLDER, "public")]


if not os.path.isdir(_FOLDER):
    raise ImportError(
        f"{MANIFEST['name']} has native code, which cannot be loaded from an archive ({SITE}). "
        "Unpack it first, as shiv and pex do."
    )

machine = cpu.probe(MANIFEST["features"])
cpu_choice = _choose_cpu()
gpus = _choose_gpu()
gpu_choice: dict[str, Any] = gpus.choice() if gpus else {"chosen": None, "passed_over": {}}

redirect = layers(gpus.winner if gpus else None)
redirect.install(MANIFEST["openers"])

if os.environ.get("WHEELSET_DEBUG", "0") not in ("", "0"):
    from .report import describe

    print(describe(explain()), file=sys.stderr)
