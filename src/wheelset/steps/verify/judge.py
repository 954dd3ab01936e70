"""Deciding what a run proves. Nothing here starts a process; `None` means no objection."""

import re
from collections.abc import Mapping, Sequence
from statistics import median

from wheelset.formats.results.verify import NO_TARGET, ORDINARY, Cell
from wheelset.planning.catalogue import Catalogue
from wheelset.shipped.guest.protocol import Trace
from wheelset.shipped.loader import compare
from wheelset.shipped.loader.cpu import TOO_OLD
from wheelset.shipped.loader.gpu.api_table import api_of
from wheelset.shipped.loader.gpu.required import NEEDS_GPU
from wheelset.steps.verify import copies, launches
from wheelset.steps.verify.cases import Case, Outcome, Verdict
from wheelset.steps.verify.options import Options
from wheelset.steps.verify.runs import Run
from wheelset.steps.verify.wheel_set import WheelSet

USE_THE_GPU = (
    "Make `check()` compute on the GPU whenever `PACKAGE._wheelset.gpu()` names a backend, and "
    "raise if the package goes on without it."
)
UNDECLARED = (
    "This import had only the declared dependencies, as users do, and not `test-requires`. Add a "
    "missing package to the project's `dependencies`."
)

_MOST_DIFFERENCES = 5
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_PYTEST_COUNTS = re.compile(r"^[= ]*(\d+ \w[\w ,]*?|no tests ran) in [\d.]+ ?s", re.MULTILINE)
_UNITTEST_COUNTS = re.compile(r"^Ran (\d+ tests?) in \S+\s+^(OK.*|FAILED.*)", re.MULTILINE)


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
    if case.target.page_size not in (None, run.machine["page_size"]):
        return Verdict("untested", "this QEMU cannot change the page size, as those before 9.0 can")
    return None


def choice(outcome: Outcome, traces: Sequence[Trace]) -> Verdict | None:
    """The loader must choose the variant that the case is about."""
    chosen = {t["gpu"] if outcome.case.backend else t["cpu"] for t in traces if t["cpu"]}
    if chosen and outcome.variant not in chosen:
        other = ", ".join(sorted(name or "no GPU" for name in chosen))
        return Verdict("failed", f"the loader chose {other}, not {outcome.variant}")
    return None


def kernels(case: Case, run: Run) -> Verdict | None:
    """A backend passes only if its kernels ran."""
    api = api_of(str(case.backend))
    if run.launches == 0 or (run.launches is None and case.can_count):
        return Verdict("failed", f"no {api} kernel was launched on the device\n{USE_THE_GPU}")
    if run.launches is None and api in launches.NEEDS:
        return Verdict("untested", f"kernel launches cannot be counted: {launches.NEEDS[api]}")
    return None


def refusal(wheels: WheelSet, run: Run) -> Verdict:
    """On a CPU below the baseline, the right result is an error that says so."""
    said = run.answer.get("error") or run.result.output
    if TOO_OLD in said and run.result.returncode >= 0:
        return Verdict("passed", f"refused with a clear error, as it is below {wheels.baseline}")
    how = f"was not refused: it {said.partition(chr(10))[0] if run.answer else run.ending}"
    return Verdict("failed", f"this CPU is below the baseline, {wheels.baseline}, and {how}")


def no_gpu(run: Run) -> Verdict:
    """Without a GPU, the right result for a package that needs one is an error that says so."""
    said = run.answer.get("error", "")
    if NEEDS_GPU in said:
        return Verdict("passed", "refused with a clear error, as the package needs a GPU")
    return Verdict("failed", f"without a GPU the import was not refused: it {said or run.ending}")


def processes(wheels: WheelSet, traces: Sequence[Trace]) -> Verdict | None:
    """Each process must have run on the target, with the chosen copies and no others."""
    for trace in traces:
        if wheels.manifest and (wrong := copies.wrong_copy(wheels.manifest, trace)):
            return Verdict("failed", wrong)
    if escaped := [program for trace in traces for program in trace["escaped"]]:
        return Verdict("untested", f"a child process ran outside the emulator: {escaped[0]}")
    return None


def baseline_of(wheels: WheelSet, outcomes: Sequence[Outcome]) -> Outcome | None:
    """The first run of the baseline that came to its end."""
    return next((o for o in outcomes if o.variant == wheels.baseline and o.done), None)


def results(
    outcome: Outcome, reference: Outcome | None, tolerance: Mapping[str, float]
) -> Verdict | None:
    """An outcome's results must agree with those of the baseline, or of the ordinary wheel."""
    if outcome.results is None:
        return None
    # Without a reference, comparing the results with themselves still finds NaN.
    other = reference or outcome
    name = "the ordinary wheel" if other.variant == ORDINARY else "the baseline"
    if other.variant == outcome.variant and other is not outcome:
        name = f"the {other.case.target_name} target"
    found = compare.differences(other.results or {}, outcome.results, tolerance, reference=name)
    if len(found) > _MOST_DIFFERENCES:
        found[_MOST_DIFFERENCES:] = [f"and {len(found) - _MOST_DIFFERENCES} more"]
    if found:
        return Verdict("failed", "wrong numbers: " + "\n".join(found))
    if reference is None:
        return Verdict("untested", "the baseline gave no numbers to compare with")
    return None


def float_mode(outcome: Outcome, ordinary: Outcome | None) -> Verdict | None:
    """The mode of the whole process must not change, unless the ordinary wheel changes it so."""
    change = outcome.float_mode.partition(": ")[2]
    if not change or (ordinary and ordinary.float_mode.endswith(change)):
        return None
    return Verdict("failed", outcome.float_mode)


def lost_modules(wheels: WheelSet, ordinary: WheelSet, skipped: Sequence[str]) -> Verdict | None:
    if lost := wheels.lost_modules(ordinary, skipped):
        return Verdict(
            "failed",
            f"the ordinary wheel has {', '.join(lost[:_MOST_DIFFERENCES])}, which this wheel lacks"
            "\nIf the config leaves a module out on purpose, name it in `skip-imports`.",
        )
    return None


def failed_imports(wheels: WheelSet, outcome: Outcome, reference: Outcome | None) -> list[str]:
    """The optional imports whose failure counts.

    One that fails in the reference too is excused, unless a whole package lacks a dependency.
    """
    return [
        name
        for name, error in outcome.unimportable.items()
        if name not in (reference or outcome).unimportable
        or (name in wheels.outermost_packages and error == "ModuleNotFoundError")
    ]


def counts(run: Run) -> str:
    """The summary that pytest or unittest printed."""
    output = _COLOUR.sub("", run.result.output).replace("\r", "")
    of_unittest = map(", ".join, _UNITTEST_COUNTS.findall(output))
    return "; ".join([*_PYTEST_COUNTS.findall(output), *of_unittest][-3:])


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
    may_pass = not verdict and variant != ORDINARY
    if may_pass and not copies.used(wheels, variant, outcome.traces, outcome.programs):
        verdict = Verdict("untested", "none of this variant's code was loaded; call it in `check`")
    status, reason = verdict or ("passed", ", ".join([*outcome.done, *outcome.notes]))
    if named := [str(path) for path in options.hidden if str(path) in reason]:
        reason += (
            f"\n{named[0]} is hidden, since the wheel was built there and users do not have it. "
            "Ship the file in the wheel, and find it from the package's own location."
        )
    if variant == ORDINARY and outcome.float_mode:
        reason += f"\nNote: {outcome.float_mode}"
    if status == "failed" and case.target.page_size:
        reason += f"\nThe page size of this target is {case.target.page_size >> 10} KiB."
    emulator = " ".join(case.target.emulator) or f"QEMU {case.target.qemu}"
    cpu = emulator if case.emulated else processor
    return Cell(
        variant=variant,
        target=case.target_name,
        status=status,
        reason=reason.encode(errors="replace").decode(),  # JSON holds only UTF-8
        hardware=outcome.hardware and not case.skip,
        device=(case.device or "") if case.target.backend else cpu,
        timings={name: median(each) for name, each in outcome.samples.items()},
        samples=outcome.samples,
        title=case.target.title,
        tests=outcome.tests,
        launches=outcome.launches,
        falls_back=outcome.falls_back,
        optional=case.target.optional,
    )


def _intended(wheels: WheelSet, catalogue: Catalogue, case: Case) -> str:
    """The variant that a CPU target is meant for, when it could not be asked."""
    claimed = catalogue.level_features(case.target.level) if case.target.level else ()
    return wheels.best_variant(claimed) or wheels.baseline
