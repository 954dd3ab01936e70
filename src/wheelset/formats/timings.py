"""Times from interleaved rounds, and which CPU levels they show to be worth shipping.

`tune`, `min-speedup` and the report all decide by these statistics.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median

from wheelset.planning.catalogue import Catalogue

Samples = Mapping[str, Sequence[float]]
"""The seconds that one variant took for each benchmark, in each round."""

NOISE = 1.05
"""Two builds of the same code differ by up to this much, every time, through code alignment."""
_CONFIDENCE = 0.95


@dataclass(frozen=True)
class Estimate:
    """A median, with its 95% confidence interval. Below nine rounds, that is their whole range."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Sequence[float]) -> "Estimate":
        """By the sign test, which assumes no distribution: a busy machine has long tails."""
        ordered, count, dropped = sorted(values), len(values), 0
        while (
            sum(math.comb(count, k) for k in range(dropped + 2)) / 2**count <= (1 - _CONFIDENCE) / 2
        ):
            dropped += 1
        return cls(median(ordered), ordered[dropped], ordered[-1 - dropped])

    def as_ratio(self) -> str:
        spread = f" ({self.low:.2f} to {self.high:.2f})" if self.low != self.high else ""
        return f"{self.value:.2f}x{spread}"

    def as_time(self) -> str:
        spread = (
            f" +/-{(self.high - self.low) / 2 / self.value:.0%}" if self.low != self.high else ""
        )
        return duration(self.value) + spread


def duration(seconds: float) -> str:
    if seconds >= 120:
        return f"{seconds / 60:.0f} min"
    units = ((1.0, "s"), (1e-3, "ms"), (1e-6, "us"))
    scale, unit = next((each for each in units if seconds >= 0.9995 * each[0]), (1e-9, "ns"))
    return f"{seconds / scale:.3g} {unit}"


def _ratios(ours: Samples, theirs: Samples) -> dict[str, list[float]]:
    """Times are paired by round, so that a slow spell of the machine cancels out."""
    ratios = {
        name: [
            other / own for own, other in zip(times, theirs[name], strict=False) if own and other
        ]
        for name, times in ours.items()
        if name in theirs
    }
    return {name: each for name, each in ratios.items() if each}


def speedups(ours: Samples, theirs: Samples) -> dict[str, Estimate]:
    """How many times as fast as `theirs` each benchmark ran."""
    return {name: Estimate.of(ratios) for name, ratios in _ratios(ours, theirs).items()}


def speedup(ours: Samples, theirs: Samples) -> Estimate | None:
    """The same for the geometric mean of all benchmarks; None if they have none in common."""
    rounds = list(zip(*_ratios(ours, theirs).values(), strict=False))
    return Estimate.of(list(map(geometric_mean, rounds))) if rounds else None


@dataclass(frozen=True)
class Comparison:
    """A level against the fastest kept level that every CPU of that level can run too."""

    below: str
    gain: Estimate
    wanted: float

    @property
    def pays(self) -> bool:
        return self.gain.value >= self.wanted and (self.gain.low > 1 or self.wanted <= 1)

    @property
    def is_settled(self) -> bool:
        """Whether more rounds are unlikely to change the answer."""
        return not self.gain.low < self.wanted <= self.gain.high


def compare(
    samples: Mapping[str, Samples], catalogue: Catalogue, wanted: float | None
) -> dict[str, Comparison]:
    """Judge each CPU level in `samples` but the lowest. Other names in it are passed over."""
    kept: list[str] = []
    found = {}
    for level in (name for name in catalogue.levels if name in samples):
        gains = {
            lower: gain
            for lower in kept
            if catalogue.includes(level, lower)
            and (gain := speedup(samples[level], samples[lower]))
        }
        if gains:
            below = min(gains, key=lambda lower: gains[lower].value)
            found[level] = Comparison(below, gains[below], wanted or NOISE)
        if level not in found or found[level].pays:
            kept.append(level)
    return found
