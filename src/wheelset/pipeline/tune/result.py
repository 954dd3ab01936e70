"""What `tune` found, and which levels it keeps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from wheelset.formats import timings
from wheelset.formats.results.build import WheelFamily
from wheelset.formats.results.verify import ORDINARY
from wheelset.formats.timings import Comparison, Estimate, Samples
from wheelset.planning.project import Project

PUBLISHED = "published"


@dataclass(frozen=True)
class Peer:
    """A wheel that the levels are compared with: the ordinary one, or the published one."""

    filename: str
    size: int
    failure: str | None
    """Why it could not be timed or checked."""
    differences: Sequence[str]
    """How the results of its check() differ from ours."""


@dataclass(frozen=True, kw_only=True)
class Tuning:
    project: Project
    levels: list[str]
    """All that were considered, from the baseline upwards."""
    family: WheelFamily
    by_tests: bool
    samples: Mapping[str, Samples]
    """By level, and for ORDINARY and PUBLISHED."""
    untimed: Mapping[str, str]
    """The levels that this machine cannot build or run, with the reason."""
    unshippable: Mapping[str, str]
    """The levels that the release would leave out, with the reason."""
    peers: Mapping[str, Peer | str]
    """For ORDINARY and PUBLISHED, the wheel, or why there is none."""
    size_before: int
    size_after: int = 0
    tried_features: Sequence[str] = ()
    """What the ordinary wheel uses beyond the best of the config's levels, if it was faster."""
    proposed: Sequence[str] = ()
    """The levels that `tune` added for those features. They are kept only if they clearly help."""

    @cached_property
    def comparisons(self) -> dict[str, Comparison]:
        """A level that will not ship is timed, but no other level is measured against it."""

        def among(names: Sequence[str]) -> dict[str, Comparison]:
            samples = {name: self.samples[name] for name in names if name in self.samples}
            return timings.compare(samples, self.project.catalogue, self.project.config.min_speedup)

        shipping = [name for name in self.levels if name not in self.unshippable]
        return among(self.levels) | among(shipping)

    def gain(self, level: str, over: str = ORDINARY) -> Estimate | None:
        return timings.speedup(self.samples.get(level, {}), self.samples.get(over, {}))

    def is_slow(self, level: str) -> bool:
        """Whether it ran slower than the ordinary wheel."""
        gain = self.gain(level)
        return gain is not None and gain.value < timings.SLOWEST

    def decision(self, level: str) -> tuple[bool, str]:
        """Whether a level is kept, and why."""
        if level == self.levels[0]:
            return True, "the baseline"
        for name, options in self.project.config.backends.items():
            if level in options.cpu:
                return True, f"backends.{name}.cpu names it"
        if level in self.unshippable:
            return False, f"it would not ship: {self.unshippable[level]}"
        if level in self.untimed:
            return True, f"not timed: {self.untimed[level]}"
        if level in self.family.left_out:
            return False, self.family.left_out[level]
        found = self.comparisons.get(level)
        if found is None:
            return True, "not timed: it has no benchmark in common with a lower level"
        figure = f"{found.gain.as_ratio()} of {found.below}"
        if found.is_too_noisy and level not in self.proposed:
            return True, f"{timings.TOO_NOISY}: {figure}"
        if not found.pays and level == self._closing:
            return True, f"{figure}, and as fast as the ordinary wheel"
        return found.pays, figure

    @property
    def _closing(self) -> str | None:
        """A gain too small to pay is still kept if nothing else matches the ordinary wheel."""
        shipping = {n: each for n, each in self.comparisons.items() if n not in self.unshippable}
        paying = [self.levels[0], *(name for name, each in shipping.items() if each.pays)]
        if self.project.config.min_speedup or not all(map(self.is_slow, paying)):
            return None
        return next(
            (n for n, c in shipping.items() if c.gain.low > 1 and not self.is_slow(n)), None
        )

    @property
    def kept(self) -> list[str]:
        return [level for level in self.levels if self.decision(level)[0]]

    @property
    def best(self) -> str:
        """The kept level that the loader would choose on this machine."""
        return next(name for name in reversed(self.kept) if name in self.samples)
