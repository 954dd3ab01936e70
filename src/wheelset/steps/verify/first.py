"""Importing the first wheel that a release builds, so that a broken one costs no second build."""

import re
import signal
from pathlib import Path

from wheelset.formats import wheels as wheel_files
from wheelset.planning.catalogue.targets import Target
from wheelset.steps.verify import crashes, judge, runtimes
from wheelset.steps.verify.cases import Case, Outcome
from wheelset.steps.verify.install import Installation
from wheelset.steps.verify.options import Options
from wheelset.steps.verify.runs import Launcher
from wheelset.steps.verify.wheel_set import WheelSet, is_binary
from wheelset.system.errors import GateError
from wheelset.workspace.work import Work


def problems(wheel: Path, options: Options, platform: str, work: Work, scratch: Path) -> list[str]:
    """Why an ordinary wheel does not import after `pip install`; empty if it cannot be run here.

    It uses the verify step's environment, so the dependencies are installed only once.
    """
    wheels, name = WheelSet.read(wheel), f"verify-{platform}-{wheel_files.abi(wheel.name)}"
    try:
        if (runtime := runtimes.find(wheels.core, work.own / "environments" / name)) is None:
            return []
        installation = Installation(runtime, wheels, options)
        installation.prepare()
    except runtimes.Unavailable:
        return []
    installation.add_dependencies((), compile_now=False)

    launcher, case = Launcher(runtime, wheels, options, scratch), Case("native", Target())
    outermost = wheels.imports(None, options.skip_imports).required
    native = {re.split("[/.]", member)[0] for member in wheels.members if is_binary(member)}
    required = [module for module in outermost if module.partition(".")[0] in native]
    if options.check and (run := launcher.child(case, "check")).answer.get("malformed"):
        raise GateError(run.answer["error"])
    undeclared = installation.undeclared()
    with installation.without(undeclared):
        run = launcher.child(case, "import", names=required, optional=outermost)
        outcome = Outcome(case, None, unimportable=run.answer.get("unimportable", {}))
        if failed := judge.failed_imports(wheels, outcome, outcome):
            run = launcher.child(case, "import", names=failed)
        if run.succeeded or run.result.returncode == -signal.SIGILL:  # flags that this CPU lacks
            return []
        reason = crashes.explain(launcher, case, run, "import").reason
    return [f"{reason}\n{judge.UNDECLARED}" if undeclared and run.answer.get("error") else reason]
