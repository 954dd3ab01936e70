"""Deciding what a run proves. Nothing here starts a process; `None` means no objection."""

from collections.abc import Mapping, Sequence
from statistics import median

from wheelset.formats.results.verify import NO_TARGET, Cell
from wheelset.planning.catalogue import Catalogue
from wheelset.shipped.guest.protocol import Trace
from wheelset.shipped.loader import compare
from wheelset.shipped.loader.cpu import TOO_OLD
from wheelset.steps.verify import copies
from wheelset.steps.verify.cases import Case, Outcome, Verdict
from wheelset.steps.verify.options import Options
from wheelset.steps.verify.runs import Run
from wheelset.steps.verify.wheel_set import WheelSet

_MOST_DIFFERENCES = 5


def target(case: Case, run: Run, catalogue: Catalogue) -> Verdict | None:
    """A run proves nothing unless its target is what it claims to be."""
    if run.machine is None:
        reason = f"Python does not start here: it {run.ending}\n{run.tail(3)}"
        return Verdict("untested", reason.rstrip())
    if run.machine["error"]:
        return Verdict("untested", run.machine["error"])
    level, features = case.target.level, run.machine["features"]
    claimed = catalogue.level_features(level) if level else ()
    if missing := [feature for feature in claimed if feature not in features]:
        return Verdict("untested", f"the target claims {level}, but lacks {', '.join(missing)}")
    if extra := [feature for feature in case.target.lacks if feature in features]:
        return Verdict("untested", f"the target should lack {', '.join(extra)}, but has it")
    return None


def choice(outcome: Outcome, traces: Sequence[Trace]) -> Verdict | None:
    """The loader must choose the variant that the case is about."""
    chosen = {t["gpu"] if outcome.case.backend else t["cpu"] for t in traces if t["cpu"]}
    if chosen and outcome.variant not in chosen:
        other = ", ".join(sorted(name or "no GPU" for name in chosen))
        return Verdict("failed", f"the loader chose {other}, not {outcome.variant}")
    return None


def refusal(wheels: WheelSet, run: Run) -> Verdict:
    """On a CPU below the baseline, the right result is an error that says so."""
    said = run.answer.get("error") or run.result.output
    if TOO_OLD in said and run.result.returncode >= 0:
        return Verdict("passed", f"refused with a clear error, as it is below {wheels.baseline}")
    how = f"was not refused: it {said.partition(chr(10))[0] if run.answer else run.ending}"
    return Verdict("failed", f"this CPU is below the baseline, {wheels.baseline}, and {how}")


def processes(wheels: WheelSet, traces: Sequence[Trace]) -> Verdict | None:
    """Each process must have run on the target, with the chosen copies and no others."""
    for trace in traces:
        if wheels.manifest and (wrong := copies.wrong_copy(wheels.manifest, trace)):
            return Verdict("failed", wrong)
    if escaped := [program for trace in traces for program in trace["escaped"]]:
        return Verdict("untested", f"a child process ran outside the emulator: {escaped[0]}")
    return None


def results(
    wheels: WheelSet, outcomes: Sequence[Outcome], tolerance: Mapping[str, float]
) -> list[Verdict | None]:
    """A verdict on each outcome's results, against the first that the baseline gave."""
    baseline = next((o.results for o in outcomes if o.variant == wheels.baseline and o.results), {})

    def verdict(outcome: Outcome) -> Verdict | None:
        if outcome.results is None:
            return None
        # Without a baseline, comparing the results with themselves still finds NaN.
        found = compare.differences(baseline or outcome.results, outcome.results, tolerance)
        if len(found) > _MOST_DIFFERENCES:
            found[_MOST_DIFFERENCES:] = [f"and {len(found) - _MOST_DIFFERENCES} more"]
        if found:
            return Verdict("failed", "wrong numbers: " + "\n".join(found))
        if not baseline:
            return Verdict("untested", "the baseline gave no numbers to compare with")
        return None

    return list(map(verdict, outcomes))


def tests(run: Run) -> Verdict | None:
    if run.result.returncode:
        return Verdict("failed", f"the test command {run.ending}\n{run.tail(25)}".rstrip())
    if not run.traces and not run.programs:
        return Verdict(
            "failed",
            "the test command never started the Python that has the wheels; "
            "list its runner in `test-requires`",
        )
    return None


def cells(
    wheels: WheelSet, options: Options, outcomes: Sequence[Outcome], processor: str, why_not: str
) -> list[Cell]:
    """A cell for each outcome, and one with `why_not` for each variant that has none."""
    found = [
        _cell(wheels, options, outcome, processor)
        for outcome in outcomes
        if outcome.failed or not outcome.case.is_reference
    ]
    placed = {cell.variant for cell in found}
    rest = [Cell(v, NO_TARGET, "untested", why_not) for v in wheels.variants if v not in placed]
    return found + rest


def _cell(wheels: WheelSet, options: Options, outcome: Outcome, processor: str) -> Cell:
    case, verdict = outcome.case, outcome.verdict
    variant = outcome.variant or _intended(wheels, options.catalogue, case)
    if not verdict and not copies.used(wheels, variant, outcome.traces, outcome.programs):
        verdict = Verdict("untested", "none of this variant's code was loaded; call it in `check`")
    status, reason = verdict or ("passed", ", ".join(outcome.done))
    if named := [str(path) for path in options.hidden.directories if str(path) in reason]:
        reason += (
            f"\n{named[0]} is hidden, since the wheel was built there and users do not have it. "
            "Ship the file in the wheel, and find it from the package's own location."
        )
    emulator = " ".join(case.target.emulator) or f"QEMU {case.target.qemu}"
    cpu = emulator if case.emulated else processor
    return Cell(
        variant=variant,
        target=case.target_name,
        status=status,
        reason=reason.encode(
            errors="replace"
        ).decode(),  # JSON cannot hold output that is not UTF-8
        hardware=outcome.hardware and not case.skip,
        device=(case.device or "") if case.target.backend else cpu,
        timings={name: median(each) for name, each in outcome.samples.items()},
        samples=outcome.samples,
    )


def _intended(wheels: WheelSet, catalogue: Catalogue, case: Case) -> str:
    """The variant that a CPU target is meant for, when it could not be asked."""
    claimed = catalogue.level_features(case.target.level) if case.target.level else ()
    return wheels.best_variant(claimed) or wheels.baseline
