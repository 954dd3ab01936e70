"""Running the cases. `cases` decides what runs, and `judge` what that proves."""

import platform
import re
import shlex
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

from wheelset.formats.results.verify import NO_VARIANT, Cell, WheelVerdict
from wheelset.planning.catalogue.targets import Target
from wheelset.shipped.loader.dependency import UNFIT
from wheelset.shipped.loader.gpu.api_table import api_of
from wheelset.steps.verify import (
    cases,
    crashes,
    foreign,
    judge,
    no_device,
    ordinary,
    programs,
    targets,
    timing,
)
from wheelset.steps.verify.cases import Case, Outcome, Probe, Verdict
from wheelset.steps.verify.install import Installation
from wheelset.steps.verify.options import Options
from wheelset.steps.verify.runs import Launcher, Run
from wheelset.steps.verify.runtimes import Unavailable
from wheelset.steps.verify.wheel_set import WheelSet
from wheelset.system import host, process
from wheelset.system.errors import BuildError


def verify(wheels: WheelSet, options: Options, environment: Path, scratch: Path) -> WheelVerdict:
    """Run a wheel on each target. `environment` may be kept from an earlier call."""
    cells: list[Cell] = []
    for index, (version, own) in enumerate(wheels.by_version().items()):
        # The ordinary wheel is built against the newest version.
        settings = replace(options, ordinary=None) if index else options
        cells += _cells(own, settings, environment / version, scratch / version)
    sha256 = {wheel.path.name: wheel.sha256 for wheel in wheels.all}
    return WheelVerdict(wheels.core.path.name, sha256, cells, options.settings)


def _cells(wheels: WheelSet, options: Options, environment: Path, scratch: Path) -> list[Cell]:
    try:
        runtime = foreign.any_runtime(wheels.core, environment)
        wheels = wheels.installable(runtime.accepts)
        outcomes = _Matrix(Launcher(runtime, wheels, options, scratch)).run()
        why_not = "none of the targets can run it"
    except Unavailable as error:
        why_not = str(error)
        probes = {name: Probe(options.target(name), why_not) for name in options.targets}
        outcomes = list(map(Outcome.of, cases.plan(wheels, probes, runs_natively=False)))
        outcomes += [ordinary.not_run(why_not)] if options.ordinary else []
    if options.ordinary:
        lost = judge.lost_modules(wheels, WheelSet.read(options.ordinary), options.skip_imports)
        for outcome in outcomes[:1]:
            outcome.settle(lost)
    return judge.cells(wheels, options, outcomes, _processor(), why_not)


class _Matrix:
    """Each stage leaves out the cases on which an earlier one gave a verdict."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher, self._wheels, self._options = launcher, launcher.wheels, launcher.options
        self._installation = Installation(launcher.runtime, launcher.wheels, launcher.options)
        self._programs: dict[str, Path] = {}
        self._ordinary: Outcome | None = None
        self._ordinary_launcher: Launcher | None = None

    def run(self) -> list[Outcome]:
        self._installation.prepare()
        planned = self._plan()
        self._installation.add_dependencies(
            {case.backend for case in planned if case.backend and not case.skip},
            compile_now=all(case.emulated for case in planned),
        )
        with programs.on_target(self._launcher.runtime, self._wheels) as self._programs:
            outcomes = self._check_all(planned)
            self._run_ordinary(outcomes)
            self._compare(outcomes)
            self._import_as_installed(outcomes)
            self._test_all(outcomes)
            if self._options.try_without_device and not any(o.failed for o in outcomes):
                outcomes += self._try_without_device(outcomes)
        outcomes += filter(None, [self._ordinary])
        timed = [o for o in outcomes if o.hardware and not o.case.is_reference and not o.verdict]
        is_wanted = self._options.min_speedup or any(outcome.worth_timing for outcome in timed)
        if self._wheels.manifest and self._options.check and is_wanted:
            self._time(timed)
        return outcomes

    def _plan(self) -> list[Case]:
        options = self._options
        wanted = {name: options.target(name) for name in options.targets}
        if options.every_variant and any(target.qemu for target in wanted.values()):
            wanted |= targets.for_extra_features(options.catalogue, self._wheels)
        probes = {name: self._probe(name, target) for name, target in wanted.items()}
        return cases.plan(self._wheels, probes, not self._launcher.runtime.obstacle(Target()))

    def _probe(self, name: str, target: Target) -> Probe:
        obstacle = self._launcher.runtime.obstacle(target)
        if obstacle or self._wheels.manifest is None or (target.qemu and not target.backend):
            return Probe(target, obstacle)
        if not target.backend:
            run = self._launcher.child(Case(name, target), "import")
            return Probe(target, features=run.features if run.machine else None)
        ask = partial(self._launcher.child, Case(name, target), names=[api_of(target.backend)])
        if not (run := ask("devices")).succeeded:
            return Probe(target, f"the driver could not be asked\n{run.tail()}")
        report = run.answer["report"]
        if api_of(target.backend) == "cuda" and report.get("devices"):
            self._launcher.cupti = self._installation.cupti(report["devices"][0]["driver"])
            run = ask("devices")
        return Probe(target, features=run.features, gpu=report, can_count=run.launches is not None)

    def _check_all(self, planned: Sequence[Case]) -> list[Outcome]:
        outcomes = list(map(Outcome.of, planned))
        if first := cases.first(self._wheels, outcomes):
            self._check(first)
            if first.is_fatal:
                reason = f"not run, since check failed on {first.case.target_name}"
                for outcome in outcomes:
                    outcome.settle(Verdict("untested", reason))
        _in_parallel(self._check, [outcome for outcome in outcomes if outcome is not first])
        if self._options.every_variant:
            forced = list(map(Outcome.of, cases.fallbacks(self._wheels, outcomes)))
            _in_parallel(self._check, forced)
            outcomes += forced
        return outcomes

    def _check(self, outcome: Outcome) -> None:
        """Run the check if there is one, and then import every package and extension module."""
        case, action = outcome.case, self._options.action
        required, optional = self._wheels.imports(case.variant, self._options.skip_imports)
        if self._wheels.gpu_only and not case.backend:
            run = self._launcher.child(case, "import", names=required[:1])
            outcome.settle(judge.target(case, run, self._options.catalogue) or judge.no_gpu(run))
            return
        run = self._launcher.child(case, action, names=required, optional=optional)
        outcome.translated = bool(run.machine and run.machine["translated"])
        outcome.settle(judge.target(case, run, self._options.catalogue))
        if outcome.verdict:
            return
        outcome.features = run.features
        outcome.variant = outcome.variant or self._wheels.best_variant(run.features)
        if outcome.variant is None:
            self._require_refusal(outcome, required)
        elif run.succeeded:
            outcome.take(run.answer)
            self._record(outcome, "check" if outcome.results else "import", run)
            outcome.settle(judge.choice(outcome, run.traces))
            if case.backend and self._options.check:
                _count(outcome, run)
            elif case.backend and not self._options.test:
                outcome.settle(Verdict("untested", "without a `check` or `test`, no kernel runs"))
        elif UNFIT in run.answer.get("error", ""):  # pip's index has it for another toolkit
            outcome.settle(Verdict("untested", run.answer["error"]))
        else:
            outcome.is_fatal = run.result.timed_out or run.answer.get("malformed", False)
            outcome.settle(crashes.explain(self._launcher, case, run, action))
            if action == "check" and not outcome.failed:
                # The dependency that cannot run here may be one that only the check needs.
                outcome.settle(self._import(case, required))

    def _import(self, case: Case, modules: Sequence[str], **env: str) -> Verdict | None:
        run = self._launcher.child(case, "import", names=modules, env=env)
        return None if run.succeeded else crashes.explain(self._launcher, case, run, "import")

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

    def _run_ordinary(self, outcomes: Sequence[Outcome]) -> None:
        if self._options.ordinary and not any(outcome.is_fatal for outcome in outcomes):
            wheel = WheelSet.read(self._options.ordinary)
            self._ordinary, self._ordinary_launcher = ordinary.run(wheel, self._launcher, outcomes)

    def _compare(self, outcomes: Sequence[Outcome]) -> None:
        """Compare the ordinary wheel with what its machine chooses, and all with the baseline."""
        baseline = judge.baseline_of(self._wheels, outcomes)
        oracle = self._ordinary if self._ordinary_launcher else None
        if oracle:
            beside = (o for o in outcomes if o.case.target_name == oracle.case.target_name)
            if chosen := next((o for o in beside if o.done and not o.case.level), baseline):
                chosen.settle(judge.results(chosen, oracle, self._options.tolerance))
        for outcome in outcomes:
            reference = outcome if self._wheels.gpu_only else baseline  # the check has judged
            outcome.settle(judge.results(outcome, reference, self._options.tolerance))
            outcome.settle(judge.float_mode(outcome, oracle))
            for name in judge.failed_imports(self._wheels, outcome, oracle or baseline)[:1]:
                outcome.settle(self._import(outcome.case, [name]))

    def _import_as_installed(self, outcomes: Sequence[Outcome]) -> None:
        """Import each variant without the tests' packages. A backend repeats its self-test."""

        def stage(outcome: Outcome) -> None:
            required, optional = self._wheels.imports(outcome.variant, self._options.skip_imports)
            outermost = self._wheels.outermost_packages
            required += [n for n in optional if n in outermost and n not in outcome.unimportable]
            cache = self._launcher.runtime.path(self._launcher.scratch / "cache-as-installed")
            verdict = self._import(outcome.case, required, WHEELSET_CACHE=cache)
            if verdict and verdict.status == "failed":
                outcome.settle(Verdict("failed", f"{verdict.reason}\n{judge.UNDECLARED}"))

        if undeclared := self._options.requires and self._installation.undeclared():
            with self._installation.without(undeclared):
                _in_parallel(stage, cases.one_per_variant(outcomes))

    def _test_all(self, outcomes: Sequence[Outcome]) -> None:
        def stage(outcome: Outcome) -> None:
            run = self._launcher.test(outcome.case, command)
            outcome.settle(judge.tests(run))
            outcome.tests = judge.counts(run)
            self._record(outcome, "test", run)
            if outcome.case.backend and not self._options.check:
                _count(outcome, run)

        if command := self._options.test or "":
            due = cases.one_per_variant(outcomes)
            with self._installation.watched():
                if due and "pip" in command:  # two installs into one environment would collide
                    stage(due.pop())
                _in_parallel(stage, due)

    def _try_without_device(self, outcomes: Sequence[Outcome]) -> list[Outcome]:
        ran = {outcome.variant for outcome in outcomes if not outcome.verdict}
        backends = self._wheels.manifest.backends if self._wheels.manifest else []
        features = frozenset(host.cpu_features(self._options.catalogue.features))
        planned = (case for b in backends for case in no_device.plan(self._launcher, b, features))
        found = [Outcome.of(case) for case in planned if case.variant not in ran]
        for outcome in (outcome for outcome in found if not outcome.verdict):
            try:
                self._installation.add_dependencies([str(outcome.case.backend)], compile_now=False)
            except BuildError as error:
                outcome.settle(Verdict("untested", f"its dependencies do not install\n{error}"))
        if not all(outcome.verdict for outcome in found):
            with self._installation.without(self._installation.undeclared()):
                _in_parallel(partial(no_device.run, self._launcher), found)
        return found

    def _time(self, outcomes: Sequence[Outcome]) -> None:
        def once(outcome: Outcome) -> dict[str, float] | None:
            own = self._ordinary_launcher if outcome is self._ordinary else None
            run = (own or self._launcher).child(outcome.case, "benchmark")
            if not run.succeeded and not own:
                outcome.settle(crashes.explain(self._launcher, outcome.case, run, "benchmark"))
            return run.answer.get("timings")

        # A CPU level must keep its plain name. A backend may run on several targets.
        named: dict[str, Outcome] = {}
        for each in outcomes:
            name = str(each.variant)
            named[f"{name} on {each.case.target_name}" if name in named else name] = each
        wanted = self._options.min_speedup
        rounds = timing.TO_DECIDE if wanted else timing.TO_REPORT
        timers = {name: partial(once, outcome) for name, outcome in named.items()}
        measured = timing.measure(timers, rounds, self._options.catalogue, wanted)
        for name, samples in measured.items():
            named[name].samples = samples


def _count(outcome: Outcome, run: Run) -> None:
    outcome.launches = run.launches
    outcome.settle(judge.kernels(outcome.case, run))
    outcome.notes.append(f"launches: {run.launches or 'not counted'}")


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
