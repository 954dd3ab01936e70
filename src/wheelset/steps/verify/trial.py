"""One variant on one target: running it there, and judging what happened."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from wheelset.formats.results.verify import Cell, Status
from wheelset.shipped.loader import compare
from wheelset.shipped.loader.gpu.rules import api_of
from wheelset.steps.verify import copies, crashes, cross_check, opinion
from wheelset.steps.verify.runs import TEST_TIME_FACTOR, Place, Run, Runner, Trace

Numbers = dict[str, list[float]]

_CPUFEATURE_SECONDS = 20


@dataclass(eq=False)
class Trial:
    """Each step does nothing once an earlier one has ended the trial."""

    runner: Runner
    place: Place
    variant: str = ""
    """Left empty for the one that the target's CPU deserves."""
    hardware: bool = False
    device: str = ""
    report: Mapping[str, Any] = field(default_factory=dict)
    """What the loader's probe says of a GPU target's API."""

    verdict: tuple[Status, str] | None = None
    """Set by whatever keeps the trial from passing."""
    is_hopeless: bool = False
    """Whether the check hung or is malformed, so that other targets would only repeat that."""
    features: frozenset[str] | None = None
    numbers: Numbers | None = None
    traces: list[Trace] = field(default_factory=list)
    done: list[str] = field(default_factory=list)
    timings: dict[str, float] = field(default_factory=dict)

    def end(self, status: Status, reason: str) -> "Trial":
        self.verdict = self.verdict or (status, reason)
        return self

    def needing(self, level: str, features: frozenset[str]) -> "Trial":
        """This trial, ended at once if a CPU with these features cannot run the level."""
        manifest = self.runner.subject.manifest
        needed = manifest.levels[level] if manifest else []
        if lacking := [feature for feature in needed if feature not in features]:
            self.end("untested", f"this CPU lacks {', '.join(lacking)}")
        return self

    def check(self) -> None:
        """Run the check, or without one import the package."""
        if self.verdict:
            return
        action = "check" if self.runner.options.check else "import"
        imports = self.runner.subject.imports if action == "import" else ()
        run = self.runner.child(self.place, action, names=imports)
        if run.machine is None:
            how = crashes.ending(run, self.runner.time_limit(self.place))
            self.end("untested", f"Python does not start here: it {how}\n{run.tail(3)}".rstrip())
            return
        self.features = run.machine.features
        self.hardware &= not run.machine.translated
        if false_claim := run.machine.error or self._false_claim(self.features):
            self.end("untested", false_claim)
            return
        self.variant = self.variant or self.deserved(self.features)
        if run.answer is None or not run.succeeded:
            self.is_hopeless = run.result.timed_out or bool(run.answer and run.answer.malformed)
            self.end(*crashes.explain(self.runner, self.place, run, action, imports))
            return
        if action == "check":
            self.numbers = run.answer.numbers
        self.done.append(action)
        self._inspect(run)
        self._confirm_choice(run.traces)

    def deserved(self, features: frozenset[str]) -> str:
        subject = self.runner.subject
        if subject.manifest is None:
            return subject.cpu_variants[0]
        return copies.best(subject.manifest.variants, subject.manifest, features) or ""

    def _false_claim(self, features: frozenset[str]) -> str | None:
        target = self.place.target
        claimed = self.runner.options.catalogue.level_features(target.level) if target.level else ()
        if missing := [feature for feature in claimed if feature not in features]:
            return f"the target claims {target.level}, but lacks {', '.join(missing)}"
        if extra := [feature for feature in target.lacks if feature in features]:
            return f"the target should lack {', '.join(extra)}, but has it"
        return None

    def _inspect(self, run: Run) -> None:
        self.traces += run.traces
        manifest = self.runner.subject.manifest
        for trace in run.traces:
            if manifest and (wrong := copies.wrong_copy(manifest, trace)):
                self.end("failed", wrong)
        if escaped := [program for trace in run.traces for program in trace.escaped]:
            self.end("untested", f"a child process ran outside the emulator: {escaped[0]}")

    def _confirm_choice(self, traces: Sequence[Trace]) -> None:
        chosen = {copies.chosen(trace, self.place.target.backend) for trace in traces if trace.cpu}
        if chosen and self.variant not in chosen:
            other = ", ".join(sorted(name or "no GPU" for name in chosen))
            self.end("failed", f"the loader chose {other}, not {self.variant}")

    def compare(self, baseline: Numbers | None) -> None:
        if self.verdict or self.numbers is None:
            return
        expected = self.numbers if baseline is None else baseline
        if found := compare.differences(expected, self.numbers, self.runner.options.tolerance):
            more = [f"and {len(found) - 5} more"] if len(found) > 5 else []
            self.end("failed", "wrong numbers: " + "\n".join([*found[:5], *more]))
        elif baseline is None:
            self.end("untested", "the baseline gave no numbers to compare with")

    def ask_cpufeature(self) -> None:
        """Hold what the wheel's loader detected against cpufeature, where that can answer."""
        detected = next((trace.detected for trace in self.traces if trace.cpu), None)
        if self.verdict or detected is None:
            return
        answer = self.runner.child(self.place, "cpufeature", timeout=_CPUFEATURE_SECONDS).answer
        if answer and answer.flags:
            if disputed := opinion.disputed(detected, answer.flags):
                self.end("failed", f"the loader and cpufeature disagree on {', '.join(disputed)}")
            self.done.append("cpufeature")

    def ask_gpu_library(self) -> None:
        """Hold the loader's probe against cupy, `vulkan` or pyopencl, where one is installed."""
        if self.verdict:
            return
        reports = {api_of(str(self.place.target.backend)): self.report}
        python, variables = self.runner.runtime.python()[0], self.runner.variables(self.place)
        for answer in cross_check.gather(python, reports, variables):
            if answer.disagreements:
                self.end("failed", f"the loader's probe is in doubt: {answer.describe()}")
            elif not answer.skipped:
                self.done.append(answer.library)

    def test(self) -> None:
        command = self.runner.options.test
        if self.verdict or not command:
            return
        run = self.runner.test(self.place, command)
        if run.result.returncode:
            how = crashes.ending(run, self.runner.options.timeout * TEST_TIME_FACTOR)
            self.end("failed", f"the test command {how}\n{run.tail(25)}".rstrip())
        elif not run.traces:
            self.end(
                "failed",
                "the test command never started the Python that has the wheels; "
                "list its runner in `test-requires`",
            )
        self.done.append("test")
        self._inspect(run)

    def time(self) -> None:
        if self.verdict or not self.hardware or not self.runner.options.check:
            return
        run = self.runner.child(self.place, "benchmark")
        if run.answer and run.succeeded:
            self.timings = run.answer.timings
        else:
            self.end(*crashes.explain(self.runner, self.place, run, "benchmark"))

    def cell(self) -> Cell:
        subject = self.runner.subject
        if not self.verdict and not copies.used(subject, self.variant, self.traces):
            self.end("untested", "none of this variant's code was loaded; call it in `check`")
        status, reason = self.verdict or ("passed", ", ".join(self.done))
        return Cell(
            variant=self.variant or subject.cpu_variants[0],
            target=self.place.name,
            status=status,
            # Output that is not UTF-8 could not be stored.
            reason=reason.encode(errors="replace").decode(),
            hardware=self.hardware,
            device=self.device,
            timings=self.timings,
        )
