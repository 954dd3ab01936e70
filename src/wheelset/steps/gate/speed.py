"""How fast each variant ran. A higher level is not always a faster one."""

from collections.abc import Iterator
from statistics import geometric_mean

from wheelset.formats.release_json import FamilyRecord
from wheelset.planning.catalogue import Catalogue

NOISE = 1.03
"""A smaller gain than this is not told from timing noise."""


def slow_levels(family: FamilyRecord, catalogue: Catalogue, wanted: float | None) -> Iterator[str]:
    """Name each CPU level that does not pay for itself, or that loses on one benchmark."""
    timings = family.timings
    levels = [v.name for v in family.wheels.variants if not v.backend and v.name in timings]
    for index, level in enumerate(levels):
        below = [lower for lower in levels[:index] if catalogue.includes(level, lower)]
        if not below or not (gains := family.speedups(level, below[-1])):
            continue
        overall = geometric_mean(gains.values())
        worst = min(gains, key=gains.__getitem__)
        subject = f"{family.platform}: {level}"
        if wanted and overall < wanted:
            yield (
                f"{subject} is {overall:.2f} times as fast as {below[-1]}, but `min-speedup` is "
                f"{wanted:g}; take it out of `cpu`"
            )
        elif not wanted and overall < NOISE:
            yield f"{subject} is no faster than {below[-1]} ({overall:.2f} times)"
        elif not wanted and gains[worst] < 0.9:
            yield f"{subject} is slower than {below[-1]} on {worst} ({gains[worst]:.2f} times)"
