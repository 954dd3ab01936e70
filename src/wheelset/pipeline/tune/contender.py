"""A wheel that is installed to be timed."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from wheelset.pipeline.tune.result import Peer
from wheelset.planning.catalogue.targets import Target
from wheelset.shipped.loader import compare
from wheelset.steps.verify import crashes, runtimes
from wheelset.steps.verify.cases import Case
from wheelset.steps.verify.install import Installation
from wheelset.steps.verify.options import Options
from wheelset.steps.verify.runs import Launcher
from wheelset.steps.verify.runtimes import Unavailable
from wheelset.steps.verify.wheel_set import WheelSet
from wheelset.system.errors import GateError, WheelsetError

_NATIVE = "native"
_MOST_DIFFERENCES = 3


class Contender:
    def __init__(
        self,
        options: Options,
        environments: Path,
        scratch: Path,
        by_tests: bool,
        name: str,
        wheel: Path,
    ) -> None:
        self._options, self._by_tests, self._wheels = options, by_tests, WheelSet.read(wheel)
        self._environment, self._scratch = environments / name, scratch / f"runs-{name}"
        self.levels = self._wheels.cpu_variants
        self._failure: str | None = None

    @cached_property
    def _launcher(self) -> Launcher:
        try:
            runtime = runtimes.find(self._wheels.core, self._environment)
            if runtime is None:
                raise Unavailable("it is for another platform")
            installation = Installation(runtime, self._wheels, self._options)
            installation.prepare()
        except Unavailable as error:
            raise GateError(f"{self._wheels.core.path.name} cannot run here: {error}") from None
        installation.add_dependencies(())
        return Launcher(runtime, self._wheels, self._options, self._scratch)

    def lacking(self) -> dict[str, str]:
        """The levels that this machine cannot run, with the reason."""
        features = self._launcher.child(Case(_NATIVE, Target()), "import").features
        reasons = {level: self._wheels.lacking(level, features) for level in self.levels}
        if reasons[self.levels[0]]:
            raise GateError(f"the baseline cannot be timed: {reasons[self.levels[0]]}")
        return {level: reason for level, reason in reasons.items() if reason}

    def time(self, level: str | None) -> dict[str, float]:
        case, where = Case(_NATIVE, Target(), level=level), f" at {level}" if level else ""
        if self._by_tests:
            run = self._launcher.test(case, str(self._options.test))
            if run.result.returncode:
                raise GateError(f"the tests{where} {run.ending}\n{run.tail()}")
            return {"tests": run.seconds}
        run = self._launcher.child(case, "benchmark")
        if not run.succeeded:
            reason = crashes.explain(self._launcher, case, run, "benchmark").reason
            raise GateError(f"timing failed{where}: {reason}")
        if not run.answer["timings"]:
            raise GateError("benchmark() returned nothing to time")
        return run.answer["timings"]

    def results(self, level: str | None) -> Mapping[str, Sequence[Any]]:
        """What check() returns, if there is one."""
        if not self._options.check:
            return {}
        case = Case(_NATIVE, Target(), level=level)
        run = self._launcher.child(case, "check")
        if not run.succeeded:
            reason = crashes.explain(self._launcher, case, run, "check").reason
            raise GateError(f"check() failed: {reason}")
        return run.answer["results"]

    def try_to_time(self) -> dict[str, float] | None:
        """For a peer, which may lack what the benchmark calls, or need another CPU."""
        try:
            return self.time(None)
        except WheelsetError as error:
            self._failure = str(error).partition("\n")[0]
            return None

    def as_peer_of(self, ours: "Contender", level: str) -> Peer:
        """This wheel, with its check() compared with that of one of our levels."""
        expected, differences = ours.results(level), []
        try:
            differences = compare.differences(self.results(None), expected, self._options.tolerance)
        except WheelsetError as error:
            self._failure = self._failure or str(error).partition("\n")[0]
        path = self._wheels.core.path
        return Peer(path.name, path.stat().st_size, self._failure, differences[:_MOST_DIFFERENCES])
