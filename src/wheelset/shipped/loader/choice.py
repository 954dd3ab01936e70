"""Choosing a CPU variant: a pure function of the manifest and a machine profile."""

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping
    from typing import Any

TOO_OLD = "needs a CPU of level"


def unmet(message: str) -> "ImportError":
    """The error for a request that cannot be met, which alone gets past the loader's hook."""
    error = ImportError(message)
    error.requested = True  # type: ignore[attr-defined]
    return error


def level_named(manifest: "Mapping[str, Any]", given: str) -> "str | None":
    name = given.strip().lower().replace("_", "-")
    level: str = manifest["aliases"].get(name, name)
    return level if level in manifest["levels"] else None


def choose_cpu(
    manifest: "Mapping[str, Any]", machine: "Mapping[str, Any]", requested: str = ""
) -> "dict[str, Any]":
    """The best variant that the machine runs, and why each other one was passed over.

    A `requested` level is a ceiling, so one setting serves packages that ship different levels.
    """
    levels, cpu = manifest["levels"], machine["cpu"]
    baseline = manifest["variants"][-1]["level"]
    # A CPU that could not be probed gets the baseline, as it would from an ordinary wheel.
    allowed = present = {*cpu["features"], *(levels[baseline] if "error" in cpu else ())}
    if lacking := [feature for feature in levels[baseline] if feature not in present]:
        raise unmet(
            f"{manifest['name']} {TOO_OLD} {baseline}, but this one lacks {', '.join(lacking)}"
        )
    if requested:
        level = level_named(manifest, requested)
        if level is None:
            raise unmet(
                f"WHEELSET_CPU={requested} is not a CPU level; the levels are {', '.join(levels)}"
            )
        lacking = [feature for feature in levels[level] if feature not in present]
        if lacking and "error" not in cpu:  # it is a ceiling, so an unknown CPU gets the baseline
            raise unmet(f"WHEELSET_CPU={requested}, but this CPU lacks {', '.join(lacking)}")
        allowed = present.intersection(levels[level])

    chosen = None
    reasons = {}
    for variant in manifest["variants"]:
        name, needed = variant["name"], levels[variant["level"]]
        lacking = [feature for feature in needed if feature not in present]
        if lacking:
            reasons[name] = cpu.get("error") or f"this CPU lacks {', '.join(lacking)}"
            if cpu.get("translated"):
                reasons[name] += " (Python is translated by Rosetta; a native one is faster)"
        elif not allowed.issuperset(needed):
            reasons[name] = f"above WHEELSET_CPU={requested}"
        elif chosen:
            reasons[name] = f"{chosen} is better"
        else:
            chosen = name
    return {"chosen": chosen, "passed_over": reasons, "features": sorted(allowed)}
