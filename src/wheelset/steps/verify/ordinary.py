"""Running the ordinary wheel, whose results, modules and speed the released wheel must keep."""

from collections.abc import Sequence
from pathlib import Path

from wheelset.formats.results.verify import ORDINARY
from wheelset.planning.catalogue.targets import Target
from wheelset.steps.verify import foreign, programs
from wheelset.steps.verify.cases import Case, Outcome, Verdict
from wheelset.steps.verify.install import Installation
from wheelset.steps.verify.runs import Launcher
from wheelset.steps.verify.runtimes import Unavailable
from wheelset.steps.verify.wheel_set import WheelSet
from wheelset.system.errors import BuildError


def not_run(reason: str) -> Outcome:
    return Outcome.of(Case("native", Target(), ORDINARY, skip=f"it was not compared: {reason}"))


def run(
    ordinary: WheelSet, released: Launcher, others: Sequence[Outcome]
) -> tuple[Outcome, Launcher | None]:
    """Run it on this machine or, failing that, on the most capable emulated CPU that worked."""
    cases = [] if released.runtime.obstacle(Target()) else [Case("native", Target())]
    emulated = [each for each in others if each.case.emulated and not each.verdict]
    if best := max(emulated, key=lambda each: len(each.features), default=None):
        cases.append(Case(best.case.target_name, best.case.target))
    try:
        launcher = _install(ordinary, released, released.scratch / "ordinary")
    except (BuildError, Unavailable) as error:
        return not_run(f"pip does not install it: {str(error).splitlines()[-1]}"), None
    with programs.on_target(launcher.runtime, ordinary):
        attempts = []
        for case in cases:
            attempts.append(_check(launcher, case))
            if not attempts[-1].verdict:
                return attempts[-1], launcher
    return (attempts[0] if attempts else not_run("no target can run it")), None


def _install(ordinary: WheelSet, released: Launcher, directory: Path) -> Launcher:
    runtime = foreign.any_runtime(released.wheels.core, directory / "environment")
    Installation(runtime, ordinary, released.options).prepare_from(released.runtime)
    return Launcher(runtime, ordinary, released.options, directory, stands_for=released.wheels)


def _check(launcher: Launcher, case: Case) -> Outcome:
    """Faults of the ordinary wheel's own, such as a crash at exit, fail nothing."""
    wheels, options = launcher.wheels, launcher.options
    imports = wheels.imports(None, options.skip_imports)
    run = launcher.child(case, options.action, optional=[*imports.required, *imports.optional])
    outcome = Outcome(case, ORDINARY, done=["check" if run.answer.get("results") else "import"])
    outcome.translated = bool(run.machine and run.machine["translated"])
    if run.answer.get("error") == "":
        outcome.take(run.answer)
    else:
        how = run.answer.get("error") or run.ending
        reason = f"it was not compared: on {case.target_name}, its {options.action} {how}"
        outcome.settle(Verdict("untested", reason))
    return outcome
