"""Which features the CPU and the operating system allow, and which variant they call for."""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .types import Any, Manifest, Rules

TOO_OLD = "needs a CPU of level"


def unmet(message: str) -> ImportError:
    """The error for a request that cannot be met, which alone stops the package's import."""
    error = ImportError(message)
    error.requested = True  # type: ignore[attr-defined]
    return error


def choose(manifest: "Manifest", cpu: "dict[str, Any]", requested: str = "") -> "dict[str, Any]":
    """The best variant that a profile's CPU runs, and why each other one was passed over.

    A `requested` level is a ceiling, so one setting serves packages that ship different levels.
    """
    levels, variants = manifest["levels"], manifest["variants"]
    baseline = variants[-1]["level"]
    # A CPU that could not be probed gets the baseline, as it would from an ordinary wheel.
    present = {*cpu["features"], *(levels[baseline] if "error" in cpu else ())}

    def lacking(features: "list[str]") -> str:
        return ", ".join(name for name in features if name not in present)

    if missing := lacking(levels[baseline]):
        raise unmet(f"{manifest['name']} {TOO_OLD} {baseline}, but this one lacks {missing}")
    level, wanted = _ceiling(manifest, requested) if requested else ("", list(present))
    if (missing := lacking(wanted)) and "error" not in cpu:
        raise unmet(f"WHEELSET_CPU={requested}, but this CPU lacks {missing}")
    allowed = present.intersection(wanted)
    fitting = [each["name"] for each in variants if allowed.issuperset(levels[each["level"]])]
    # Two levels may need the same features, and then only the name tells them apart.
    fitting = fitting[fitting.index(level) :] if level in fitting else fitting
    reasons = dict.fromkeys(fitting[1:], f"{fitting[0]} is better")
    for variant in (each for each in variants if each["name"] not in fitting):
        reasons[variant["name"]] = f"above WHEELSET_CPU={requested}"
        if missing := lacking(levels[variant["level"]]):
            note = " (Python is translated by Rosetta; a native one is faster)"
            lacks = f"this CPU lacks {missing}{note if cpu.get('translated') else ''}"
            reasons[variant["name"]] = cpu.get("error") or lacks
    return {"chosen": fitting[0], "passed_over": reasons, "features": sorted(allowed)}


def _ceiling(manifest: "Manifest", requested: str) -> "tuple[str, list[str]]":
    """The name and the features of a level such as `avx2` or `x86-64-v3+aes`."""
    levels = manifest["levels"]
    base, *added = requested.lower().replace("_", "-").split("+")
    base = manifest["aliases"].get(base, base)
    if base not in levels or not set(added) <= manifest["features"].keys():
        known = ", ".join(["off", *levels])
        raise unmet(f"WHEELSET_CPU={requested} is not a CPU level; the values are {known}")
    name = "+".join([base, *sorted(added)])
    return name, levels.get(name) or levels[base] + added


def system() -> str:
    return {"win32": "windows", "darwin": "macos"}.get(sys.platform, sys.platform)


def architecture() -> str:
    """The architecture of this Python, which under emulation is not the hardware's."""
    if sys.platform == "win32":
        # Some builds cut `sys.version` short, before the architecture.
        build = f"{sys.version} {getattr(sys, 'winver', '')}".upper()
        return "aarch64" if "ARM64" in build else "x86_64"
    return os.uname().machine.replace("arm64", "aarch64")


def probe(rules: "Rules") -> "dict[str, Any]":
    """This machine's profile, with those of the features in `rules` that it has."""
    try:
        if system() == "macos":
            from .macos import detect
        elif architecture() == "x86_64":
            from .x86 import detect
        else:
            from .arm import detect
        cpu = detect(rules)
    except Exception as error:  # the baseline needs no probe
        cpu = {"features": [], "error": f"the CPU could not be probed: {error}"}
    return {"format": 1, "os": system(), "arch": architecture(), "cpu": cpu}
