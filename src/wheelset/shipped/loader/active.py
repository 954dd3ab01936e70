"""The choice for this process. Importing this module makes it, once, under Python's import lock."""

import os
import sys

from . import cpu
from .manifest import MANIFEST
from .overlay import Overlay, original_of, wrap

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .gpu.selection import Candidate, Selection
    from .types import Any

SITE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
PREFIX = __name__.rpartition(MANIFEST["folder"])[0]  # not empty in a vendored installation
PACKAGE = PREFIX + MANIFEST["package"]
if MANIFEST["dependency"]:
    from .dependency import narrow

    narrow(MANIFEST, MANIFEST["dependency"])
_BASELINE = MANIFEST["variants"][-1]["level"]
# Against an older version of a dependency, even the baseline's files must be served.
_CAN_FALL_BACK = not (MANIFEST["variants"][-1]["layer"]["files"] or MANIFEST["gpu_only"])

cpu_choice: "dict[str, Any]" = {"chosen": _BASELINE, "passed_over": {}, "features": []}
gpu_choice: "dict[str, Any]" = {"chosen": None, "passed_over": {}}
gpus: "Selection | None" = None
overlay = Overlay(SITE, MANIFEST["common"])
if "linking" in MANIFEST["parts"]:
    from . import linking

    overlay = linking.LinkedOverlay(SITE, MANIFEST["common"])


def explain() -> "dict[str, Any]":
    """The choice and every reason, as `python -m PACKAGE._wheelset --json` prints them."""
    gpu = gpus.choice() if gpus else gpu_choice  # `backends()` may have learnt more since
    return {"name": MANIFEST["name"], "version": MANIFEST["version"], "cpu": cpu_choice, "gpu": gpu}


def lay(files: Overlay, backend: "Candidate | None") -> None:
    """Lay the chosen CPU variant over the baseline, and then a backend."""
    variant = next(each for each in MANIFEST["variants"] if each["name"] == cpu_choice["chosen"])
    files.add(variant["layer"], SITE, variant["name"])
    if backend:
        files.add(backend.layer, backend.site, backend.variant)
        files.before_open = backend.load_runtimes


def _create_module(create: "Any", loader: object, spec: "Any") -> "Any":
    """Load the chosen copy of an extension module, whichever finder or caller made its spec."""
    usual = spec.origin
    original = usual and original_of(usual, SITE, MANIFEST["extensions"])
    if not original:
        return create(loader, spec)
    __import__(__name__)  # waits, if another thread is still choosing
    try:
        spec.origin = overlay.prepare(original, getattr(sys, "getdlopenflags", int)())
        module = create(loader, spec)
    except OSError as error:
        raise ImportError(str(error), name=spec.name, path=usual) from None
    finally:
        spec.origin = usual
    module.__file__ = usual
    return module


def _limit_cpu(level: str, reason: str) -> None:
    """Take the best variant that is not above `level`."""
    chosen = cpu.choose(MANIFEST, {"features": MANIFEST["levels"][level]})["chosen"]
    names, reasons = [each["name"] for each in MANIFEST["variants"]], cpu_choice["passed_over"]
    for name in names[: names.index(chosen)]:
        if name not in reasons or reasons[name].endswith(" is better"):
            reasons[name] = reason
    reasons.pop(chosen, None)
    cpu_choice["chosen"] = chosen


def _use_baseline(reason: str, remedy: str = "") -> None:
    if not _CAN_FALL_BACK:
        raise cpu.unmet(f"{MANIFEST['name']} cannot be imported: {reason}. {remedy}.")
    overlay.reset()
    _limit_cpu(_BASELINE, reason)
    gpu_choice["passed_over"] = {backend["name"]: reason for backend in MANIFEST["backends"]}
    if gpus:
        gpus.withdraw(reason)
        gpu_choice.update(gpus.choice())
    if remedy:
        _warn(reason, remedy)


def _warn(reason: str, remedy: str) -> None:
    if "__compiled__" not in globals():  # Nuitka bundles only the baseline
        from .report import warn

        details = f"For details, run: python -m {PACKAGE}._wheelset"
        warn(MANIFEST["name"], f"the {_BASELINE} baseline runs: {reason}. {remedy}. {details}")


def _choose(requested: str) -> None:
    global gpus
    found = cpu.probe(MANIFEST["features"])["cpu"]
    if "error" in found and "linking" in MANIFEST["parts"]:
        found["features"] = linking.features_in_use(MANIFEST, SITE)
    cpu_choice.update(cpu.choose(MANIFEST, found, requested))
    if "amx" in MANIFEST["parts"]:
        from .amx import refused

        denied = refused(MANIFEST["levels"][cpu_choice["chosen"]], MANIFEST["features"])
        found["features"] = [name for name in found["features"] if name not in denied]
        cpu_choice.update(cpu.choose(MANIFEST, found, requested))
    if "error" in found and not found["features"] and MANIFEST["variants"][1:]:
        _warn(found["error"], "Set WHEELSET_CPU=off to accept that")

    if MANIFEST["backends"]:
        from .gpu.selection import Selection

        gpus = Selection(MANIFEST, SITE)
        gpus.choose(cpu_choice["features"])
        gpu_choice.update(gpus.choice())
    winner = gpus.winner if gpus else None
    if winner and not winner.mixes:
        reason = f"it must agree with {winner.name}, which is built for {winner.level}"
        _limit_cpu(winner.level, reason)
    lay(overlay, winner)
    if _CAN_FALL_BACK and not (gpus and winner and gpus.forced):
        overlay.on_fallback = _use_baseline
        overlay.check()


_requested = os.environ.get("WHEELSET_CPU", "").strip()
if _requested.lower() == "off" and not _CAN_FALL_BACK:
    _requested = _BASELINE
if _requested.lower() == "off":
    _use_baseline("WHEELSET_CPU=off")
elif hasattr(__spec__.loader, "archive"):
    _use_baseline(f"native code cannot be loaded from an archive ({SITE})", "Unpack it first")
else:
    try:
        if MANIFEST["extensions"]:
            from importlib.machinery import ExtensionFileLoader

            wrap(ExtensionFileLoader, "create_module", _create_module)
        _choose(_requested)
        for _part in ("finder", "for_ctypes", "for_cffi") if overlay.files else ():
            if _part in MANIFEST["parts"]:
                __import__(f"{__spec__.parent}.{_part}", fromlist=["install"]).install(overlay)
    except Exception as error:
        if getattr(error, "requested", False):
            raise
        _use_baseline(f"the loader failed: {error!r}", "Install the package again")

if os.environ.get("WHEELSET_DEBUG", "0") not in ("", "0") and sys.stderr:
    from .report import describe

    print(describe(explain()), file=sys.stderr)
