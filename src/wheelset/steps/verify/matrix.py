"""Deciding which variant runs on which target, and running them all."""

import platform
import re
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from wheelset.formats.results.verify import NO_TARGET, Cell, WheelVerdict
from wheelset.planning.catalogue.targets import Target
from wheelset.steps.verify import copies, foreign, gpus, runtimes
from wheelset.steps.verify.install import Installation
from wheelset.steps.verify.options import Options
from wheelset.steps.verify.runs import Place, Runner
from wheelset.steps.verify.runtimes import Unavailable
from wheelset.steps.verify.subject import Subject
from wheelset.steps.verify.trial import Trial
from wheelset.system import host, process


def verify(subject: Subject, options: Options, environment: Path, scratch: Path) -> WheelVerdict:
    """Run a wheel on each target. `environment` may be kept from an earlier call."""
    try:
        runtime = runtimes.find(subject.core, environment) or foreign.find(
            subject.core, environment
        )
        installation = Installation(runtime, subject, options)
        installation.prepare()
    except Unavailable as reason:
        cells = [
            Cell(_intended(subject, options, options.target(name)), name, "untested", str(reason))
            for name in options.targets
        ]
        return _verdict(subject, cells, str(reason))
    cells = _Matrix(Runner(runtime, subject, options, scratch), installation).run()
    return _verdict(subject, cells, "none of the targets can run it")


def _verdict(subject: Subject, cells: list[Cell], why_not: str) -> WheelVerdict:
    placed = {cell.variant for cell in cells}
    rest = [Cell(v, NO_TARGET, "untested", why_not) for v in subject.variants if v not in placed]
    hashes = {wheel.path.name: wheel.sha256 for wheel in subject.wheels}
    return WheelVerdict(subject.core.path.name, hashes, [*cells, *rest])


def _intended(subject: Subject, options: Options, target: Target) -> str:
    """The variant that a target is meant for, when it cannot be asked."""
    manifest = subject.manifest
    for backend in manifest.backends if manifest else ():
        if backend.name == target.backend:
            return backend.variants[-1].name
    if target.backend or manifest is None or target.level is None:
        return target.backend or subject.cpu_variants[0]
    claimed = options.catalogue.level_features(target.level)
    return copies.best(manifest.variants, manifest, claimed) or subject.cpu_variants[0]


class _Matrix:
    def __init__(self, runner: Runner, installation: Installation) -> None:
        self._runner, self._installation = runner, installation
        self._subject, self._options = runner.subject, runner.options
        self._baseline = self._subject.cpu_variants[0]

    def run(self) -> list[Cell]:
        trials = [trial for name in self._options.targets for trial in self._trials(name)]
        first = self._first(trials)
        if first:
            first.check()
            if first.is_hopeless:
                for trial in trials:
                    trial.end("untested", f"not run, since check failed on {first.place.name}")
        _in_parallel(Trial.check, [trial for trial in trials if trial is not first])
        for variant in self._subject.cpu_variants:
            trials += self._last_resort(variant, trials)

        # A hidden run of the baseline is shown only if it is the reason for something.
        hidden = [first] if first and first not in trials else []
        references = (t for t in [*hidden, *trials] if t.variant == self._baseline and t.numbers)
        numbers = next((trial.numbers for trial in references), None)
        for trial in [*hidden, *trials]:
            trial.compare(numbers)
        self._second_opinions(trials)
        is_wanted = any(trial.variant == self._baseline for trial in trials)
        _in_parallel(Trial.test, _testers([*hidden, *trials] if is_wanted else trials))
        if self._subject.manifest:
            for trial in trials:
                trial.time()

        shown = [*(t for t in hidden if t.verdict and t.verdict[0] == "failed"), *trials]
        for trial in shown:
            trial.variant = trial.variant or _intended(
                self._subject, self._options, trial.place.target
            )
        return [trial.cell() for trial in shown]

    def _trials(self, name: str) -> list[Trial]:
        """An emulated CPU runs what the loader picks there; this machine runs every variant."""
        target = self._options.target(name)
        if target.backend:
            return gpus.trials(self._runner, self._installation, name)
        own_choice = self._trial(Place(name, target))
        manifest = self._subject.manifest
        if own_choice.verdict or target.qemu or manifest is None:
            return [own_choice]
        machine = self._runner.child(own_choice.place, "import").machine
        if machine is None:
            return [own_choice]
        own_choice.variant = own_choice.deserved(machine.features)
        return [
            own_choice
            if variant == own_choice.variant
            else self._forced(own_choice.place, variant, machine.features)
            for variant in self._subject.cpu_variants
        ]

    def _trial(self, place: Place, variant: str = "") -> Trial:
        device = f"QEMU {place.target.qemu}" if place.emulated else _processor()
        trial = Trial(self._runner, place, variant, not place.emulated, device)
        try:
            self._runner.runtime.emulator(place.target)
        except Unavailable as reason:
            trial.end("untested", str(reason))
        return trial

    def _forced(self, place: Place, variant: str, features: frozenset[str]) -> Trial:
        manifest = self._subject.manifest
        assert manifest
        level = next(each.level for each in manifest.variants if each.name == variant)
        trial = self._trial(Place(place.name, place.target, {"WHEELSET_CPU": level}), variant)
        return trial.needing(level, features)

    def _first(self, trials: Sequence[Trial]) -> Trial | None:
        """The trial that goes ahead alone: the baseline if possible, whose numbers all need."""
        ready = sorted((t for t in trials if not t.verdict), key=lambda t: t.place.emulated)
        if self._subject.manifest is None:
            return next(iter(ready), None)
        if own := [t for t in ready if t.variant == self._baseline]:
            return own[0]
        natively = self._forced(Place("native", Target()), self._baseline, frozenset())
        return next(iter(ready), None) if natively.verdict else natively

    def _last_resort(self, variant: str, trials: Sequence[Trial]) -> list[Trial]:
        """Force a variant that this machine cannot run and no target picks onto an emulator."""
        own = [trial for trial in trials if trial.variant == variant]
        has_run = any(
            trial.done or (trial.verdict and trial.verdict[0] == "failed") for trial in own
        )
        if has_run or self._subject.manifest is None or not self._options.every_variant:
            return []
        for working in (t for t in trials if t.place.emulated and not t.verdict):
            trial = self._forced(working.place, variant, working.features or frozenset())
            if not trial.verdict:
                trial.check()
                return [trial]
        return []

    def _second_opinions(self, trials: Iterable[Trial]) -> None:
        """Once for each target, on behalf of the variant that the loader picks there."""
        unforced = (trial for trial in trials if "WHEELSET_CPU" not in trial.place.variables)
        working = [trial for trial in unforced if not trial.verdict]
        _in_parallel(Trial.ask_gpu_library, [t for t in working if t.place.target.backend])
        on_cpus = [trial for trial in working if not trial.place.target.backend]
        runtime = self._runner.runtime
        # On macOS, cpufeature cannot see that the kernel turns AVX-512 on at first use.
        can_answer = runtime.arch == "x86_64" and runtime.system != "macos"
        has_loader = self._subject.manifest is not None
        if on_cpus and has_loader and can_answer and self._installation.add_cpufeature():
            _in_parallel(Trial.ask_cpufeature, on_cpus)


def _testers(trials: Iterable[Trial]) -> list[Trial]:
    """Where the tests run: once for each CPU variant, natively if possible, and on each GPU."""
    chosen: dict[object, Trial] = {}
    for trial in sorted((t for t in trials if not t.verdict), key=lambda t: not t.hardware):
        chosen.setdefault((trial.variant, trial.place.target.backend and trial.place.name), trial)
    return list(chosen.values())


def _in_parallel(step: Callable[[Trial], None], trials: Sequence[Trial]) -> None:
    """One run for each core. Runs on real GPUs take turns, so that each has all the memory."""
    on_gpus = [trial for trial in trials if trial.hardware and trial.place.target.backend]
    with ThreadPoolExecutor(host.cores()) as pool:
        try:
            list(pool.map(step, [trial for trial in trials if trial not in on_gpus]))
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            process.kill_all()
            raise
    for trial in on_gpus:
        step(trial)


def _processor() -> str:
    """This machine's CPU by name, for people to read. Nothing is decided by it."""
    info = Path("/proc/cpuinfo")
    named = re.search(r"^model name\s*: (.+)", info.read_text() if info.exists() else "", re.M)
    return named[1] if named else platform.processor() or platform.machine()
