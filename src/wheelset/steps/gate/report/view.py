"""The figures and sentences that every form of the report shows."""

from dataclasses import dataclass
from statistics import geometric_mean
from typing import get_args

from wheelset.formats.release_json import UNTESTED_ADVICE, FamilyRecord, Release
from wheelset.formats.results.audit import lines
from wheelset.formats.results.build import ShippedVariant
from wheelset.formats.results.verify import Cell, Status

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
    speedups: dict[str, float]
    """Per benchmark, against the baseline."""
    untested: bool

    @property
    def name(self) -> str:
        return self.variant.name + (" (ran nowhere)" if self.untested else "")

    @property
    def size(self) -> str:
        return size(self.variant.size)

    @property
    def speed(self) -> str:
        return f"{geometric_mean(self.speedups.values()):.2f}x" if self.speedups else ""

    def targets(self, status: Status) -> list[str]:
        return [target for target, cell in self.cells.items() if cell.status == status]


class FamilyView:
    def __init__(self, family: FamilyRecord) -> None:
        self.title = family.wheels.core
        self.cells = family.all_cells
        self.targets = list(dict.fromkeys(cell.target for cell in self.cells))
        baseline, untested = family.wheels.variants[0].name, family.untested
        self.rows = [
            Row(
                variant,
                {cell.target: cell for cell in self.cells if cell.variant == variant.name},
                family.speedups(variant.name, baseline),
                variant.name in untested,
            )
            for variant in family.wheels.variants
        ]
        self.benchmarks = list(dict.fromkeys(name for row in self.rows for name in row.speedups))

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
        by_reason: dict[str, dict[str, None]] = {}
        for cell in self.cells:
            if cell.status == "untested":
                by_reason.setdefault(cell.reason.partition("\n")[0], {})[cell.target] = None
        self.remarks += [f"untested on {' '.join(at)}: {why}" for why, at in by_reason.items()]

    def timed(self, benchmark: str) -> dict[str, float]:
        return {r.variant.name: r.speedups[benchmark] for r in self.rows if benchmark in r.speedups}
