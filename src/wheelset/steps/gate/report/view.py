"""The figures and sentences that every form of the report shows."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import get_args

from wheelset.formats import timings
from wheelset.formats.release_json import UNTESTED_ADVICE, FamilyRecord, Release
from wheelset.formats.results.audit import lines
from wheelset.formats.results.build import ShippedVariant
from wheelset.formats.results.verify import NO_VARIANT, ORDINARY, Cell, Status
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


def failures(release: Release) -> list[str]:
    """The causes come first: a failure leaves the results of later steps missing."""
    return sorted(release.failures, key=lambda line: line in release.problems)


def target_title(cell: Cell) -> str:
    return cell.title or ("This machine" if cell.target == "native" else cell.target)


@dataclass(frozen=True)
class Row:
    variant: ShippedVariant
    cells: dict[str, Cell]
    evidence: str
    """Whether it ran on hardware, in software or not at all."""
    size: str
    """What it adds to the wheels, unpacked."""
    times: dict[str, Estimate]
    speedups: dict[str, Estimate]
    """Per benchmark, against the family's `reference`."""
    speedup: Estimate | None

    @property
    def name(self) -> str:
        return self.variant.name

    @property
    def speed(self) -> str:
        return self.speedup.as_ratio() if self.speedup else ""

    def targets(self, status: Status) -> list[str]:
        return [target_title(cell) for cell in self.cells.values() if cell.status == status]


class FamilyView:
    def __init__(self, family: FamilyRecord, release: Release) -> None:
        self._family, self._sizes = family, {a.filename: a.size for a in release.artifacts}
        self.title, self.platform = family.wheels.core, family.platform
        self.cells = family.all_cells
        own = [cell for cell in self.cells if cell.variant != ORDINARY]
        self.targets = {cell.target: target_title(cell) for cell in own}
        self._samples = samples = defaultdict(dict, family.samples)
        baseline = family.wheels.variants[0]
        self.reference = "the ordinary wheel" if samples[ORDINARY] else "the baseline"
        reference = samples[ORDINARY] or samples[baseline.name]
        self.rows = [
            Row(
                variant,
                {cell.target: cell for cell in own if cell.variant == variant.name},
                family.evidence(variant.name),
                "" if variant is baseline else size(variant.size),
                {name: Estimate.of(each) for name, each in samples[variant.name].items()},
                timings.speedups(samples[variant.name], reference),
                timings.speedup(samples[variant.name], reference),
            )
            for variant in family.wheels.variants
        ]
        self._levels = [row for row in self.rows if not row.variant.backend]
        self.benchmarks = list(dict.fromkeys(name for row in self.rows for name in row.speedups))

    def timed(self, benchmark: str) -> list[Row]:
        return [row for row in self.rows if benchmark in row.speedups]

    def best_speedup(self, benchmark: str) -> float:
        return max(row.speedups[benchmark].value for row in self.timed(benchmark))

    @property
    def answers(self) -> dict[str, str]:
        """What a maintainer asks first about a platform."""
        sentences = {"Users get": self._contents(), "Speed": self._speed(), "Tested": self._tests()}
        return {question: " ".join(each) for question, each in sentences.items()}

    def _contents(self) -> Iterator[str]:
        wheels, names = self._family.wheels, [row.name for row in self._levels]
        choice = f"the best of {', '.join(names)}" if names[1:] else f"only {names[0]}"
        if wheels.backends and not any(row.variant.files for row in self._levels):
            choice = "no native code for the CPU"
        if core := self._sizes.get(self.title):
            choice += f", in a wheel of {size(core)}"
            if wheels.ordinary_size:
                ratio, ordinary = core / wheels.ordinary_size, size(wheels.ordinary_size)
                choice += f" ({ratio:.1f} times the ordinary wheel's {ordinary})"
        yield f"{choice}."
        if any((cell.variant, cell.status) == (NO_VARIANT, "passed") for cell in self.cells):
            yield f"CPUs below {names[0]} get an ImportError."
        for backend, filename in wheels.backends.items():
            row = next(row for row in self.rows if row.variant.backend == backend)
            wheel = f" of {size(self._sizes[filename])}" if filename in self._sizes else ""
            yield f"The {backend} backend is a wheel{wheel} ({row.evidence})."

    def _speed(self) -> Iterator[str]:
        yield from self._gain()
        for row in self.rows:
            if row.variant.backend and row.speedup:
                yield f"{row.name} runs at {row.speed}."
        levels = {row.name: self._samples[row.name] for row in self._levels}
        if self._family.wheels.ordinary_is_native and self._samples[ORDINARY]:
            yield "The ordinary wheel is built for this CPU alone, and may crash on others."
            levels = dict([each for each in levels.items() if each[1]][-1:])
        yield from timings.losses(levels, self._samples[ORDINARY])
        gains = [row.speedup.value for row in self._levels if row.speedup]
        if self._samples[ORDINARY] and gains and gains[-1] < timings.SLOWEST:
            yield "`wheelset tune` looks for a level that closes the gap."

    def _gain(self) -> Iterator[str]:
        candidates = self._levels if self._samples[ORDINARY] else self._levels[1:]
        gains = {row.name: row.speedup for row in candidates if row.speedup}
        if not gains:
            yield "no level was timed, so the gain is not known. A benchmark() would show it."
            return
        best = list(gains)[-1]  # the loader prefers the highest
        found = timings.Comparison(self.reference, gains[best], timings.NOISE)
        figure = f"{best} runs at {found.gain.as_ratio()} of {self.reference}'s speed"
        if found.pays:
            yield f"{figure}."
        elif found.is_too_noisy:
            yield f"{timings.TOO_NOISY}: {figure}. Run `wheelset tune` on a quiet machine."
        elif self.benchmarks == ["check"]:
            yield "no level runs check() faster; add a benchmark() to see what the levels gain."
        else:
            yield f"no gain: {figure}."

    def _tests(self) -> Iterator[str]:
        passed = [c for c in self.cells if c.status == "passed" and c.variant != ORDINARY]
        real = {cell.target for cell in passed if cell.hardware}
        emulated = {cell.target for cell in passed} - real
        yield f"passed on {len(real)} real and {len(emulated)} emulated targets."
        ordinary = next((cell for cell in self.cells if cell.variant == ORDINARY), None)
        if passed and not any("check" in cell.reason for cell in passed):
            yield "No results were compared, as there is no check() that returns any."
        elif ordinary and ordinary.status == "passed" and not self._has_failure:
            yield "check() gives the ordinary wheel's results."
        if ordinary is None or ordinary.status == "untested":
            reason = f": {_first_line(ordinary.reason)}" if ordinary else ""
            reason = reason.replace("it was not compared: ", "")
            yield f"Nothing was compared with the ordinary wheel{reason}."
        if counts := dict.fromkeys(cell.tests for cell in self.cells if cell.tests):
            yield f"The project's tests: {'; '.join(counts)}."

    @property
    def _has_failure(self) -> bool:
        return any(cell.status == "failed" for cell in self.cells)

    @property
    def remarks(self) -> list[str]:
        """What was asked for, and is missing or did not run."""
        family = self._family
        found = [f"{name} is left out: {why}" for name, why in family.wheels.left_out.items()]
        for audit in family.audits:
            for name, tiers in audit.missing_tiers.items():
                found += [f"{name}: the kernel tier {tier} was not built" for tier in tiers]
        for key in family.joined:
            if shortfall := family.shortfall(key):
                found.append(f"the passes in {key} do not count: it ran with {shortfall}")
        by_reason: dict[str, dict[str, None]] = {}
        for cell in self.cells:
            if cell.status == "untested" and cell.variant != ORDINARY:
                by_reason.setdefault(_first_line(cell.reason), {})[cell.target] = None
        return found + [f"untested on {' '.join(at)}: {why}" for why, at in by_reason.items()]

    @property
    def exemptions(self) -> dict[str, list[str]]:
        """What the audit let pass, by the reason."""
        findings = [each for audit in self._family.audits for each in audit.findings]
        reasons = dict.fromkeys(each.exempt for each in findings if each.exempt)
        return {reason: lines(f for f in findings if f.exempt == reason) for reason in reasons}

    @property
    def build_time(self) -> str:
        seconds = sum(self._family.wheels.build_seconds.values())
        return timings.duration(seconds) if seconds else ""


def families(release: Release) -> list[FamilyView]:
    return [FamilyView(family, release) for family in release.families]


def summary(release: Release, views: Sequence[FamilyView]) -> dict[str, dict[str, str]]:
    """The answers for each platform, from the wheel of its first Python."""
    found: dict[str, dict[str, str]] = {}
    for each in views:
        found.setdefault(each.platform, each.answers)
    plain = (a.filename.removesuffix(".whl") for a in release.artifacts if a.role == "ordinary")
    if tags := sorted({name.rpartition("-")[2].rpartition(".")[2] for name in plain}):
        found["Ordinary wheels"] = {"Users get": f"no variants, on {', '.join(tags)}."}
    return found


def _first_line(text: str) -> str:
    return text.partition("\n")[0]
