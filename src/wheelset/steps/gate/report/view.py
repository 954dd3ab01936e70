"""The figures and sentences that every form of the report shows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

from wheelset.formats import timings
from wheelset.formats.release_json import UNTESTED_ADVICE, FamilyRecord, Release
from wheelset.formats.results.audit import lines
from wheelset.formats.results.build import ShippedVariant, WheelFamily
from wheelset.formats.results.verify import NO_VARIANT, Cell, Status
from wheelset.formats.timings import Estimate

STATUSES: tuple[Status, ...] = get_args(Status)


def size(count: float) -> str:
    for unit in ("kB", "MB"):
        count /= 1000
        if count < 1000:
            return f"{count:.1f} {unit}"
    return f"{count / 1000:.1f} GB"


def verdict(release: Release) -> str:
    subject = f"{release.name} {release.version}"
    if release.failures:
        return f"{subject} failed the gate."
    if release.blockers:
        advice = f" {UNTESTED_ADVICE}" if release.untested else ""
        return f"{subject} cannot be published: {'; '.join(release.blockers)}.{advice}"
    return f"{subject} passed the gate and can be published."


@dataclass(frozen=True)
class Row:
    variant: ShippedVariant
    cells: dict[str, Cell]
    times: dict[str, Estimate]
    speedups: dict[str, Estimate]
    """Per benchmark, against the baseline."""
    speedup: Estimate | None
    untested: bool

    @property
    def name(self) -> str:
        return self.variant.name + (" (ran nowhere)" if self.untested else "")

    @property
    def size(self) -> str:
        return size(self.variant.size)

    @property
    def speed(self) -> str:
        return self.speedup.as_ratio() if self.speedup else ""

    def targets(self, status: Status) -> list[str]:
        return [target for target, cell in self.cells.items() if cell.status == status]


class FamilyView:
    def __init__(self, family: FamilyRecord, release: Release) -> None:
        self.title, self.platform = family.wheels.core, family.platform
        self.cells = family.all_cells
        self.targets = list(dict.fromkeys(cell.target for cell in self.cells))
        baseline, untested = family.wheels.variants[0].name, family.untested
        samples = defaultdict(dict, family.samples)
        self.rows = [
            Row(
                variant,
                {cell.target: cell for cell in self.cells if cell.variant == variant.name},
                {name: Estimate.of(each) for name, each in samples[variant.name].items()},
                timings.speedups(samples[variant.name], samples[baseline]),
                timings.speedup(samples[variant.name], samples[baseline]),
                variant.name in untested,
            )
            for variant in family.wheels.variants
        ]
        self.benchmarks = list(dict.fromkeys(name for row in self.rows for name in row.speedups))
        core_size = next((a.size for a in release.artifacts if a.filename == self.title), 0)
        self.worth = " ".join([*_gains(self.rows), *_costs(family.wheels, core_size)])

        self.remarks = [
            f"{name} is left out: {why}" for name, why in family.wheels.left_out.items()
        ]
        for audit in family.audits:
            for name, tiers in audit.missing_tiers.items():
                self.remarks += [f"{name}: the kernel tier {tier} was not built" for tier in tiers]
            for reason in dict.fromkeys(f.exempt for f in audit.findings if f.exempt):
                exempt = lines(finding for finding in audit.findings if finding.exempt == reason)
                self.remarks += [f"exempt ({reason}): {line}" for line in exempt]
        for key in family.joined:
            if shortfall := family.shortfall(key):
                self.remarks.append(f"the passes in {key} do not count: it ran with {shortfall}")
        if old := [c.target for c in self.cells if (c.variant, c.status) == (NO_VARIANT, "passed")]:
            self.remarks.append(f"the import is refused with a clear error on {' '.join(old)}")
        by_reason: dict[str, dict[str, None]] = {}
        for cell in self.cells:
            if cell.status == "untested":
                by_reason.setdefault(cell.reason.partition("\n")[0], {})[cell.target] = None
        self.remarks += [f"untested on {' '.join(at)}: {why}" for why, at in by_reason.items()]

    def timed(self, benchmark: str) -> list[Row]:
        return [row for row in self.rows if benchmark in row.speedups]

    def best_speedup(self, benchmark: str) -> float:
        return max(row.speedups[benchmark].value for row in self.timed(benchmark))


def families(release: Release) -> list[FamilyView]:
    return [FamilyView(family, release) for family in release.families]


def summary(views: Sequence[FamilyView]) -> list[str]:
    """Whether the variants are worth shipping, once for each platform."""
    first = {each.platform: each for each in reversed(views)}
    return [f"{name}: {each.worth}" for name, each in reversed(first.items()) if each.worth]


def _gains(rows: Sequence[Row]) -> Iterator[str]:
    baseline, *others = rows
    gains = {row.variant.name: row.speedup for row in others if row.speedup}
    levels = [row.variant.name for row in others if not row.variant.backend]
    if timed := [name for name in levels if name in gains]:
        best = max(timed, key=lambda name: gains[name].value)
        if timings.Comparison(baseline.variant.name, gains[best], timings.NOISE).pays:
            yield f"{best} runs at {gains[best].as_ratio()} of the baseline's speed."
        elif list(baseline.times) == ["check"]:
            yield "No level runs check() faster; add a benchmark() to see what the levels gain."
        else:
            yield (
                f"No level that was timed is worth shipping: the best, {best}, runs at "
                f"{gains[best].as_ratio()} of the baseline's speed. See `wheelset tune`."
            )
    elif levels:
        yield "No level was timed, so what they gain is not known."
    yield from (f"{name} runs at {gains[name].as_ratio()}." for name in gains if name not in levels)


def _costs(wheels: WheelFamily, core_size: int) -> Iterator[str]:
    if wheels.ordinary_size and core_size:
        yield (
            f"The core wheel is {size(core_size)}, {core_size / wheels.ordinary_size:.1f} times "
            f"the baseline's own wheel."
        )
    if own := wheels.build_seconds.get(wheels.variants[0].name):
        total = timings.duration(sum(wheels.build_seconds.values()))
        yield f"The builds took {total}, of which the baseline took {timings.duration(own)}."
