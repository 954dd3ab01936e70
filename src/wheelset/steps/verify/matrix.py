"""Running the cases. `cases` decides what runs, and `judge` what that proves."""

import platform
import re
import shlex
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from wheelset.formats.results.verify import NO_VARIANT, WheelVerdict
from wheelset.planning.catalogue.targets import Target
from wheelset.shipped.guest.protocol import Action
from wheelset.shipped.loader.gpu.api_table import api_of
from wheelset.steps.verify import (
    cases,
    crashes,
    cross_check,
    foreign,
    judge,
    programs,
    runtimes,
    timing,
)
from wheelset.steps.verify.cases import Case, Outcome, Probe, Verdict
from wheelset.steps.verify.install import Installation
from wheelset.steps.verify.options import Options
from wheelset.steps.verify.runs import Launcher, Run
from wheelset.steps.verify.runtimes import Unavailable
from wheelset.steps.verify.wheel_set import WheelSet
from wheelset.system import host, process

_CPUFEATURE_SECONDS = 20


def verify(wheels: WheelSet, options: Options, environment: Path, scratch: Path) -> WheelVerdict:
    """Run a wheel on each target. `environment` may be kept from an earlier call."""
    try:
        runtime = runtimes.find(wheels.core, environment) or foreign.find(wheels.core, environment)
        wheels = wheels.installable(runtime.accepts)
        outcomes = _Matrix(Launcher(runtime, wheels, options, scratch)).run()
        why_not = "none of the targets can run it"
    except Unavailable as error:
        why_not = str(error)
        probes = {name: Probe(options.target(name), why_not) for name in options.targets}
        outcomes = list(map(Outcome.of, cases.plan(wheels, probes, runs_natively=False)))
    return WheelVerdict(
        wheel=wheels.core.path.name,
        sha256={wheel.path.name: wheel.sha256 for wheel in wheels.all},
        cells=judge.cells(wheels, options, outcomes, _processor(), why_not),
        settings=options.settings,
    )


class _Matrix:
    """Each stage leaves out the cases on which an earlier one gave a verdict."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher, self._wheels, self._options = launcher, launcher.wheels, launcher.options
        self._installation = Installation(launcher.runtime, launcher.wheels, launcher.options)
        self._probes: dict[str, Probe] = {}
        self._programs: dict[str, Path] = {}

    def run(self) -> list[Outcome]:
        wheels, options = self._wheels, self._options
        self._installation.prepare()
        self._probes = {name: self._probe(name, options.target(name)) for name in options.targets}
        planned = cases.plan(wheels, self._probes, not self._unavailable(Target()))
        self._installation.add_dependencies(
            {c.backend for c in planned if c.backend and not c.skip}
        )

        with programs.on_target(self._launcher.runtime, wheels) as self._programs:
            outcomes = self._judged(planned)
        if wheels.manifest and options.check:
            self._time(
                [o for o in outcomes if o.hardware and not o.case.is_reference and not o.verdict]
            )
        return outcomes

    def _judged(self, planned: Sequence[Case]) -> list[Outcome]:
        wheels, options = self._wheels, self._options
        outcomes = list(map(Outcome.of, planned))
        if first := cases.first(wheels, outcomes):
            self._check(first)
            if first.is_fatal:
                reason = f"not run, since check failed on {first.case.target_name}"
                for outcome in outcomes:
                    outcome.settle(Verdict("untested", reason))
        _in_parallel(self._check, [outcome for outcome in outcomes if outcome is not first])
        if options.every_variant:
            forced = list(map(Outcome.of, cases.fallbacks(wheels, outcomes)))
            _in_parallel(self._check, forced)
            outcomes += forced
        verdicts = judge.results(wheels, outcomes, options.tolerance)
        for outcome, verdict in zip(outcomes, verdicts, strict=True):
            outcome.settle(verdict)

        self._cross_check([outcome for outcome in outcomes if outcome.case.level is None])
        if options.test:
            _in_parallel(self._test, cases.to_test(outcomes))
        return outcomes

    def _unavailable(self, target: Target) -> str | None:
        try:
            self._launcher.runtime.emulator(target)
        except Unavailable as reason:
            return str(reason)
        return None

    def _probe(self, name: str, target: Target) -> Probe:
        unavailable = self._unavailable(target)
        if unavailable or self._wheels.manifest is None or (target.qemu and not target.backend):
            return Probe(target, unavailable)
        if not target.backend:
            run = self._launcher.child(Case(name, target), "import")
            return Probe(target, features=run.features if run.machine else None)
        run = self._launcher.child(Case(name, target), "devices", names=[api_of(target.backend)])
        if not run.succeeded:
            return Probe(target, f"the driver could not be asked\n{run.tail()}")
        return Probe(target, features=run.features, gpu=run.answer["report"])

    def _check(self, outcome: Outcome) -> None:
        """Run the check if there is one, and then import every extension module."""
        case = outcome.case
        action: Action = "check" if self._options.check else "import"
        modules = self._wheels.imports(case.variant, self._options.skip_imports)
        run = self._launcher.child(case, action, names=modules)
        outcome.translated = bool(run.machine and run.machine["translated"])
        outcome.settle(judge.target(case, run, self._options.catalogue))
        if outcome.verdict:
            return
        outcome.features = run.features
        outcome.variant = outcome.variant or self._wheels.best_variant(run.features)
        if outcome.variant is None:
            self._require_refusal(outcome, modules)
            return
        if not run.succeeded:
            outcome.is_fatal = run.result.timed_out or run.answer.get("malformed", False)
            outcome.settle(crashes.explain(self._launcher, case, run, action, modules))
            if action == "check" and not outcome.failed:
                # The dependency that cannot run here may be one that only the check needs.
                alone = self._launcher.child(case, "import", names=modules)
                if not alone.succeeded:
                    outcome.settle(crashes.explain(self._launcher, case, alone, "import", modules))
            return
        outcome.results = run.answer.get("results")
        self._record(outcome, action, run)
        outcome.settle(judge.choice(outcome, run.traces))

    def _require_refusal(self, outcome: Outcome, modules: Sequence[str]) -> None:
        """The check may have died in a dependency, before it came to the package."""
        case, outcome.variant = outcome.case, NO_VARIANT
        runs = [self._launcher.child(case, "import", names=[name]) for name in modules[:1]]
        launchers = [path for name, path in self._programs.items() if name in self._wheels.launched]
        runs += [self._launcher.test(case, shlex.quote(str(path))) for path in launchers[:1]]
        for run in runs:
            outcome.settle(judge.refusal(self._wheels, run))

    def _record(self, outcome: Outcome, stage: str, run: Run) -> None:
        outcome.done.append(stage)
        outcome.traces += run.traces
        outcome.settle(judge.processes(self._wheels, run.traces))
        outcome.programs.update(run.programs)
        # The project's tests may ask for other levels themselves.
        wrong = programs.wrong_copy(self._wheels, outcome.variant, run.programs)
        outcome.settle(Verdict("failed", wrong) if wrong and stage != "test" else None)

    def _cross_check(self, outcomes: Sequence[Outcome]) -> None:
        """Compare what the loader detects on each target with what other libraries do."""
        _in_parallel(self._ask_gpu_library, [each for each in outcomes if each.case.backend])
        on_cpus = [each for each in outcomes if not each.case.backend and not each.verdict]
        runtime = self._launcher.runtime
        # On macOS, cpufeature cannot see that the kernel turns AVX-512 on at first use.
        can_answer = runtime.arch == "x86_64" and runtime.system != "macos"
        if on_cpus and self._wheels.manifest and can_answer and self._installation.add_cpufeature():
            _in_parallel(self._ask_cpufeature, on_cpus)

    def _ask_cpufeature(self, outcome: Outcome) -> None:
        detected = next((trace["detected"] for trace in outcome.traces if trace["cpu"]), None)
        if detected is None:
            return
        run = self._launcher.child(outcome.case, "cpufeature", timeout=_CPUFEATURE_SECONDS)
        if flags := run.answer.get("flags"):
            if disputed := cross_check.disputed_features(detected, flags):
                reason = f"the loader and cpufeature disagree on {', '.join(disputed)}"
                outcome.settle(Verdict("failed", reason))
            outcome.done.append("cpufeature")

    def _ask_gpu_library(self, outcome: Outcome) -> None:
        case = outcome.case
        reports = {api_of(str(case.backend)): self._probes[case.target_name].gpu}
        python = self._launcher.runtime.python()[0]
        for answer in cross_check.gather(python, reports, self._launcher.env(case)):
            if answer.disagreements:
                reason = f"the loader's probe is in doubt: {answer.describe()}"
                outcome.settle(Verdict("failed", reason))
            elif not answer.skipped:
                outcome.done.append(answer.library)

    def _test(self, outcome: Outcome) -> None:
        run = self._launcher.test(outcome.case, str(self._options.test))
        outcome.settle(judge.tests(run))
        self._record(outcome, "test", run)

    def _time(self, outcomes: Sequence[Outcome]) -> None:
        def once(outcome: Outcome) -> dict[str, float] | None:
            run = self._launcher.child(outcome.case, "benchmark")
            if not run.succeeded:
                outcome.settle(crashes.explain(self._launcher, outcome.case, run, "benchmark"))
            return run.answer["timings"] if run.succeeded else None

        # A CPU level must keep its plain name. A backend may run on several targets.
        named: dict[str, Outcome] = {}
        for each in outcomes:
            name = str(each.variant)
            named[f"{name} on {each.case.target_name}" if name in named else name] = each
        wanted = self._options.min_speedup
        rounds = timing.TO_DECIDE if wanted else timing.TO_REPORT
        timers = {name: partial(once, outcome) for name, outcome in named.items()}
        for name, samples in timing.measure(
            timers, rounds, self._options.catalogue, wanted
        ).items():
            named[name].samples = samples


def _in_parallel(stage: Callable[[Outcome], None], outcomes: Sequence[Outcome]) -> None:
    """One run for each core. Runs on real GPUs take turns, so that each has all the memory."""
    due = [outcome for outcome in outcomes if not outcome.verdict]
    on_gpus = [outcome for outcome in due if outcome.case.hardware and outcome.case.backend]
    with ThreadPoolExecutor(host.cores()) as pool:
        try:
            list(pool.map(stage, [outcome for outcome in due if outcome not in on_gpus]))
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            process.kill_all()
            raise
    for outcome in on_gpus:
        stage(outcome)


def _processor() -> str:
    """This machine's CPU by name, for people to read. Nothing is decided by it."""
    info = Path("/proc/cpuinfo")
    named = re.search(r"^model name\s*: (.+)", info.read_text() if info.exists() else "", re.M)
    return named[1] if named else platform.processor() or platform.machine()
