"""Times from interleaved rounds, and which CPU levels they show to be worth shipping.

`tune`, `min-speedup` and the report all decide by these statistics.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import geometric_mean, median

from wheelset.formats.results.verify import ORDINARY
from wheelset.planning.catalogue import Catalogue

Samples = Mapping[str, Sequence[float]]
"""The seconds that one variant took for each benchmark, in each round."""

NOISE = 1.05
"""Two builds of the same code differ by up to this much, every time, through code alignment."""
SLOWEST = 0.95
"""A level that runs below this share of the ordinary wheel's speed is reported as slower."""
TOO_NOISY = "too noisy to tell"
_CONFIDENCE = 0.95
_WIDEST_SPREAD = 1.1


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

    def is_too_noisy_for(self, threshold: float) -> bool:
        """Whether a wide interval leaves it open on which side of `threshold` the value lies."""
        return self.low < threshold <= self.high and self.high > _WIDEST_SPREAD * self.low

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
    def is_too_noisy(self) -> bool:
        return not self.pays and self.gain.is_too_noisy_for(self.wanted)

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


def is_settled(samples: Mapping[str, Samples], catalogue: Catalogue, wanted: float | None) -> bool:
    """Whether more rounds are unlikely to change which levels pay, or which are slower."""
    ordinary = samples.get(ORDINARY, {})
    gains = (speedup(samples[name], ordinary) for name in samples if name in catalogue.levels)
    is_open = any(gain and gain.is_too_noisy_for(SLOWEST) for gain in gains)
    comparisons = compare(samples, catalogue, wanted).values()
    return not is_open and all(each.is_settled for each in comparisons)


def losses(ours: Mapping[str, Samples], ordinary: Samples) -> Iterator[str]:
    """A sentence for each level that ran slower than the ordinary wheel, in all or in part."""
    for level, samples in ours.items():
        whole = speedup(samples, ordinary)
        if whole and whole.value < SLOWEST:
            is_open = whole.is_too_noisy_for(SLOWEST)
            verb, doubt = ("may be", f", which is {TOO_NOISY}") if is_open else ("is", "")
            yield f"{level} {verb} slower than the ordinary wheel: {whole.as_ratio()}{doubt}."
            continue
        for name, each in speedups(samples, ordinary).items():
            if each.high < SLOWEST:
                yield f"{level} is slower than the ordinary wheel on {name}: {each.as_ratio()}."
