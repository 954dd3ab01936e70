"""Timing several variants in interleaved rounds, each run in a process of its own."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from wheelset.formats import timings
from wheelset.planning.catalogue import Catalogue

Timer = Callable[[], Mapping[str, float] | None]
"""Runs one variant once. Returns the seconds of each benchmark, or None if the run failed."""


@dataclass(frozen=True)
class Rounds:
    least: int
    most: int
    seconds: float
    """No round past `least` starts after this long."""
    is_adaptive: bool = False
    """Whether to stop once every level is clearly kept or clearly dropped."""


TO_REPORT = Rounds(least=1, most=3, seconds=20)
TO_DECIDE = Rounds(least=7, most=41, seconds=300, is_adaptive=True)


def measure(
    timers: Mapping[str, Timer], rounds: Rounds, catalogue: Catalogue, wanted: float | None
) -> dict[str, dict[str, list[float]]]:
    """The samples of each timer that never failed."""
    samples: dict[str, dict[str, list[float]]] = {name: {} for name in timers}
    deadline = time.monotonic() + rounds.seconds
    for done in range(1, rounds.most + 1):
        # Every other round runs backwards, so that a drift in speed favours no variant.
        for name in list(samples)[:: 1 if done % 2 else -1]:
            seconds = timers[name]()
            if seconds is None:
                del samples[name]
            for benchmark, each in (seconds or {}).items():
                samples[name].setdefault(benchmark, []).append(each)
        is_settled = rounds.is_adaptive and timings.is_settled(samples, catalogue, wanted)
        if done >= rounds.least and (is_settled or time.monotonic() > deadline):
            break
    return samples
