"""The choice for this process. Importing this module makes it, once, under Python's import lock.

Only a request that cannot be met is an error. Whatever else goes wrong, the baseline loads.
"""

import os
import sys

from . import cpu, imports
from .cpu import choose_cpu, level_named
from .manifest import MANIFEST
from .overlay import Overlay, join

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from .gpu.selection import Candidate, Selection

_DIRECTORY = os.path.dirname(os.path.abspath(__file__))
SITE = os.path.dirname(_DIRECTORY)
PREFIX = __name__.rpartition(MANIFEST["folder"])[0]
"""What stands before every module's name, if the whole installation is vendored."""
_BASELINE = MANIFEST["variants"][-1]
gpus: "Selection | None" = None


def _choose_cpu() -> "dict[str, Any]":
    """Choose, and choose again if the kernel will not let this process use what was chosen."""
    requested = os.environ.get("WHEELSET_CPU", "").strip()
    if requested and not level_named(MANIFEST, requested):
        from .others import nearest_level

        requested = nearest_level(MANIFEST, requested) or requested
    if "error" in machine["cpu"]:
        from .others import features_in_use

        machine["cpu"]["features"] = features_in_use(MANIFEST, SITE)
    while True:
        choice = choose_cpu(MANIFEST, machine, requested)
        refused = cpu.permit(MANIFEST["levels"][choice["chosen"]], MANIFEST["features"])
        if not refused:
            return choice
        machine["cpu"]["features"] = [f for f in machine["cpu"]["features"] if f not in refused]


def layers(backend: "Candidate | None") -> "Overlay":
    """The package's files with the chosen CPU variant laid over them, and then a backend."""
    variant = next(v for v in MANIFEST["variants"] if v["name"] == cpu_choice["chosen"])
    files = Overlay(SITE, MANIFEST["common"])
    files.add(variant["layer"], SITE, variant["name"])
    if backend:
        files.add(backend.layer, backend.site, variant["name"])
        files.before_open = backend.load_runtimes
    return files


def _limit_cpu(level: str, reason: str) -> None:
    """Take the best variant that is not above `level`."""
    features = {"cpu": {"features": MANIFEST["levels"][level]}}
    chosen, reasons = choose_cpu(MANIFEST, features)["chosen"], cpu_choice["passed_over"]
    if chosen != cpu_choice["chosen"]:
        reasons[cpu_choice["chosen"]] = reason
        better = f"{cpu_choice['chosen']} is better"
        reasons.update({name: reason for name, old in reasons.items() if old == better})
        reasons.pop(chosen, None)
        cpu_choice["chosen"] = chosen


def _use_baseline(reason: str) -> None:
    _limit_cpu(_BASELINE["level"], reason)
    if gpus:
        gpus.withdraw(reason)
        gpu_choice.update(gpus.choice())


def _start() -> None:
    global gpus, overlay, finder
    if MANIFEST["backends"]:
        from .gpu.selection import Selection

        gpus = Selection(MANIFEST, SITE, cpu_choice["features"])
        gpu_choice.update(gpus.choice())
    winner = gpus.winner if gpus else None
    if winner and not winner.mixes:
        _limit_cpu(
            winner.level, f"it must agree with {winner.name}, which is built for {winner.level}"
        )
    overlay = layers(winner)
    if not (gpus and winner and gpus.forced):
        overlay.on_fallback = _use_baseline
        if reason := overlay.obstacle():
            overlay.reset()
            _use_baseline(reason)
    finder = imports.Finder(overlay, PREFIX)
    if overlay.files and overlay.modules:
        finder.install()
    if overlay.files and MANIFEST["openers"]:
        from .openers import Openers

        Openers(overlay).install(finder)


def explain() -> "dict[str, Any]":
    """The choice and every reason, as `python -m PACKAGE._wheelset --json` prints them."""
    return {
        "name": MANIFEST["name"],
        "version": MANIFEST["version"],
        "cpu": cpu_choice,
        "gpu": gpus.choice() if gpus else gpu_choice,  # `backends()` may have learnt more since
    }


def enter(namespace: "dict[str, Any]") -> None:
    """Each module through which the package can be entered calls this first."""
    if hasattr(__loader__, "archive"):  # type: ignore[name-defined]
        finder.refusal = (
            f"{MANIFEST['name']} has native code, which cannot be loaded from an archive ({SITE}). "
            "Unpack it first, as shiv and pex do."
        )
        if not overlay.modules:
            raise ImportError(finder.refusal)
        finder.install()  # the package may have a fallback in Python
    main = PREFIX + MANIFEST["package"]
    if namespace["__name__"] != main:
        namespace = getattr(sys.modules.get(main), "__dict__", {})
    if namespace:
        # A module must be a package to have a `_wheelset`.
        directories = namespace.setdefault("__path__", [os.path.join(_DIRECTORY, "public")])
        imports.offer_public(next(iter(directories)))


def replace(stand_in: "dict[str, Any]", original: str) -> bool:
    """Load an extension module that has no `__init__.py` above it, in place of its stand-in."""
    enter(stand_in)
    if finder.refusal:
        raise ImportError(finder.refusal)
    spec = finder.spec(stand_in["__name__"], original)
    if spec is None or not os.path.isfile(
        join(SITE, MANIFEST["common"]["files"].get(original, original))
    ):
        return False
    finder.install()  # so that a reload finds the real one
    enter(vars(imports.replace(stand_in, spec)))
    return True


machine = cpu.probe(MANIFEST["features"])
cpu_choice = _choose_cpu()
gpu_choice: "dict[str, Any]" = {"chosen": None, "passed_over": {}}
overlay = Overlay(SITE, MANIFEST["common"])
finder = imports.Finder(overlay, PREFIX)
try:
    _start()
except Exception as error:
    if getattr(error, "requested", False):
        raise
    overlay.reset()
    _use_baseline(f"the loader failed: {error!r}")

if os.environ.get("WHEELSET_DEBUG", "0") not in ("", "0") and sys.stderr:
    from .report import describe

    print(describe(explain()), file=sys.stderr)
