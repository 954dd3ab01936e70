"""Deciding which variant runs on which target. Nothing here starts a process."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from wheelset.formats.manifest import Backend
from wheelset.formats.results.verify import NO_DEVICE, Status
from wheelset.planning.catalogue.targets import Target
from wheelset.shipped.guest.protocol import Answer, Trace
from wheelset.steps.verify import gpus
from wheelset.steps.verify.runtimes import Unavailable
from wheelset.steps.verify.wheel_set import WheelSet


@dataclass(frozen=True)
class Probe:
    """What a target turned out to have, before any case runs."""

    target: Target
    unavailable: str | None = None
    features: frozenset[str] | None = None
    """Unknown for an emulated CPU, which is slow to ask and runs only one case."""
    gpu: Mapping[str, Any] = field(default_factory=dict)
    """The report of a GPU target's API."""
    can_count: bool = False
    """Whether its driver took the launch counter."""


@dataclass(frozen=True)
class Case:
    """One variant to run on one target."""

    target_name: str
    target: Target
    variant: str | None = None
    """None for the best that the target's CPU turns out to run."""
    backend: str | None = None
    level: str | None = None
    """The CPU level to force, where the loader would choose another."""
    device: str | None = None
    """The GPU's name."""
    can_count: bool = False
    skip: str | None = None
    """Why it cannot run."""
    is_reference: bool = False
    """Whether it runs only to give the baseline's results, and is reported only if it fails."""

    @property
    def emulated(self) -> bool:
        return self.target.qemu is not None

    @property
    def hardware(self) -> bool:
        """A macOS virtual machine's GPU lacks much of Metal, so it counts as software."""
        is_real = not self.target.software and "Paravirtual" not in (self.device or "")
        return is_real and not self.emulated and self.target_name != NO_DEVICE


class Verdict(NamedTuple):
    status: Status
    reason: str


@dataclass(eq=False)
class Outcome:
    """What is known so far of one case."""

    case: Case
    variant: str | None
    verdict: Verdict | None = None
    """Set by whatever keeps the case from passing."""
    is_fatal: bool = False
    """Whether the check hung or is malformed, so that other targets would only repeat that."""
    features: frozenset[str] = frozenset()
    translated: bool = False
    results: dict[str, list[Any]] | None = None
    unimportable: dict[str, str] = field(default_factory=dict)
    """The error of each optional import that failed."""
    float_mode: str = ""
    """What changed the floating-point mode of the process, and how."""
    launches: int | None = None
    falls_back: bool = False
    worth_timing: bool = False
    notes: list[str] = field(default_factory=list)
    tests: str = ""
    traces: list[Trace] = field(default_factory=list)
    programs: set[str] = field(default_factory=set)
    done: list[str] = field(default_factory=list)
    samples: dict[str, list[float]] = field(default_factory=dict)

    @classmethod
    def of(cls, case: Case) -> "Outcome":
        return cls(case, case.variant, Verdict("untested", case.skip) if case.skip else None)

    def take(self, answer: Answer) -> None:
        """Keep what a check or an import answered."""
        self.results, self.unimportable = answer.get("results"), answer["unimportable"]
        self.float_mode, self.worth_timing = answer["float_mode"], answer.get("worth_timing", False)
        self.notes += filter(None, [answer.get("note")])

    def settle(self, verdict: Verdict | None) -> None:
        """The first verdict stands, except that a failure outranks being untested."""
        if verdict and (not self.verdict or (verdict.status == "failed" and not self.failed)):
            self.verdict = verdict

    @property
    def failed(self) -> bool:
        return self.verdict is not None and self.verdict.status == "failed"

    @property
    def hardware(self) -> bool:
        return self.case.hardware and not self.translated


def plan(wheels: WheelSet, probes: Mapping[str, Probe], runs_natively: bool) -> list[Case]:
    """The cases for these targets, after a reference if none is sure to run the baseline."""
    cases = [
        case
        for name, probe in probes.items()
        for case in (_on_gpu if probe.target.backend else _on_cpu)(wheels, name, probe)
    ]
    has_baseline = any(case.variant == wheels.baseline and not case.skip for case in cases)
    if wheels.manifest and runs_natively and not has_baseline:
        level = wheels.level_of(wheels.baseline)
        cases.insert(0, Case("native", Target(), wheels.baseline, level=level, is_reference=True))
    return cases


def _on_cpu(wheels: WheelSet, name: str, probe: Probe) -> list[Case]:
    """An emulated CPU runs what the loader chooses there; this machine runs every variant."""
    own_choice = Case(name, probe.target, skip=probe.unavailable)
    if probe.unavailable or probe.features is None:
        return [own_choice]
    best = wheels.best_variant(probe.features)
    return [
        replace(own_choice, variant=variant)
        if variant == best
        else _forced(wheels, own_choice, variant, probe.features)
        for variant in wheels.cpu_variants
    ]


def _forced(wheels: WheelSet, case: Case, variant: str, features: frozenset[str]) -> Case:
    level = wheels.level_of(variant)
    return replace(case, variant=variant, level=level, skip=wheels.lacking(level, features))


def _on_gpu(wheels: WheelSet, name: str, probe: Probe) -> list[Case]:
    backends = wheels.backends_for(str(probe.target.backend))
    if not backends:
        skip = f"the wheel has no {probe.target.backend} backend"
        return [Case(name, probe.target, probe.target.backend, skip=skip)]
    return [case for backend in backends for case in of_backend(wheels, name, probe, backend)]


def of_backend(wheels: WheelSet, name: str, probe: Probe, backend: Backend) -> list[Case]:
    """One case for each variant of the backend, from the lowest level upwards."""
    common = Case(name, probe.target, backend=backend.name, can_count=probe.can_count)
    try:
        if reason := wheels.absent.get(backend.name) or probe.unavailable:
            raise Unavailable(reason)
        common = replace(common, device=gpus.device(probe.target, backend, probe.gpu))
    except Unavailable as error:
        return [replace(common, variant=v.name, skip=str(error)) for v in backend.variants[::-1]]
    cases: list[Case] = []
    for variant in backend.variants:
        # The best variant runs without WHEELSET_CPU, to be tested with the best CPU variant.
        level = variant.level if any(not case.skip for case in cases) else None
        skip = wheels.lacking(variant.level, probe.features or frozenset())
        cases.append(replace(common, variant=variant.name, level=level, skip=skip))
    return cases[::-1]


def first(wheels: WheelSet, outcomes: Iterable[Outcome]) -> Outcome | None:
    """The case that goes ahead alone, so that a check that hangs is waited for only once."""
    ready = (outcome for outcome in outcomes if not outcome.verdict)
    return min(ready, key=lambda o: (o.case.emulated, o.variant != wheels.baseline), default=None)


def fallbacks(wheels: WheelSet, outcomes: Sequence[Outcome]) -> list[Case]:
    """Each CPU variant that has not run, forced onto the first emulated CPU that can run it."""
    if wheels.manifest is None:
        return []
    ran = {o.variant for o in outcomes if not o.case.is_reference and (o.done or o.failed)}
    working = [o for o in outcomes if o.case.emulated and not o.verdict]
    found = []
    for variant in (variant for variant in wheels.cpu_variants if variant not in ran):
        forced = (_forced(wheels, each.case, variant, each.features) for each in working)
        found += [case for case in forced if not case.skip][:1]
    return found


def one_per_variant(outcomes: Sequence[Outcome]) -> list[Outcome]:
    """One passing case for each CPU variant, native if possible, and each on a GPU.

    The slowest come first, so that no core is left to finish one of them alone.
    """
    wanted = {outcome.variant for outcome in outcomes if not outcome.case.is_reference}
    chosen: dict[object, Outcome] = {}
    for outcome in sorted(outcomes, key=lambda outcome: not outcome.hardware):
        if not outcome.verdict and outcome.variant in wanted:
            case = outcome.case
            chosen.setdefault((outcome.variant, case.backend and case.target_name), outcome)
    return sorted(chosen.values(), key=lambda outcome: outcome.hardware)
