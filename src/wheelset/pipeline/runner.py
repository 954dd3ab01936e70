"""Running one step of the plan, unless its inputs are the same as when it last succeeded."""

import importlib
import logging
import shlex
import time
from functools import cache
from pathlib import Path
from typing import Protocol, cast

import msgspec

from wheelset.pipeline import pythons
from wheelset.planning.ci import ExtraSteps
from wheelset.planning.plan import Step
from wheelset.system import console, environments, files, host, resources
from wheelset.system.errors import GateError, WheelsetError
from wheelset.workspace.state import RECORD, Record, Workspace

log = logging.getLogger(__name__)

_MODULES = {
    "sdist": "wheelset.steps.building.sdist",
    "rebuild": "wheelset.steps.building.rebuild",
    "build": "wheelset.steps.building.step",
    "ordinary": "wheelset.steps.building.cibuildwheel.ordinary",
    "merge": "wheelset.steps.merge.step",
    "audit": "wheelset.steps.audit.step",
    "verify": "wheelset.steps.verify.step",
    "gpu": "wheelset.steps.verify.on_gpu",
    "companions": "wheelset.steps.companions.step",
}


class Action(Protocol):
    """What a module in `_MODULES` provides."""

    def inputs(self, workspace: Workspace, step: Step) -> object:
        """All that the result depends on, but for the needed steps and wheelset itself."""

    def execute(self, workspace: Workspace, step: Step, out: Path) -> msgspec.Struct:
        """Write the step's files into `out`. A result with `failures` fails the step."""


def run_step(workspace: Workspace, step: Step) -> None:
    python = pythons.of(workspace)
    with workspace.locked(step.name), environments.building_for(python):
        if step.kind == "gate":
            _close(workspace, step)
            return
        records = [_needed(workspace, name) for name in step.needs]
        if len({record.source for record in records if step.kind == "merge"}) > 1:
            raise GateError(f"the builds of {step.platform} are not all from the same source")
        needs = {record.step: record.identity for record in records}
        action = cast(Action, importlib.import_module(_MODULES[step.kind]))
        key = files.digest([_tool_digest(), action.inputs(workspace, step), needs, python])
        if _reuse(workspace, step, key):
            log.info("%s: up to date", step.name)
            return
        started = time.monotonic()
        failures = _execute(workspace, step, action, key, needs)
        if failures:
            from wheelset.steps import gate

            page = gate.explain(workspace)
            raise GateError("\n  ".join([f"{step.name} failed:", *failures]) + f"\nReport: {page}")
        log.info("%s: done in %.1f s", step.name, time.monotonic() - started)


def _close(workspace: Workspace, step: Step) -> None:
    """The gate reports on all that is there, so that one missing result hides no other."""
    from wheelset.steps import gate

    unusable = {}
    for name in step.needs:
        try:
            _needed(workspace, name)
        except GateError as error:
            unusable[name] = str(error)
    gate.close(workspace, unusable)


def _needed(workspace: Workspace, name: str) -> Record:
    record = workspace.intact(name)
    if record.commit != workspace.source.commit:
        raise GateError(
            f"the result of {name} is from commit {record.commit}, not {workspace.source.commit}"
        )
    # A workflow's own steps may write files in one job that another does not have.
    may_differ = (
        workspace.plan.scope.use == "workflow" and workspace.project.config.ci.steps != ExtraSteps()
    )
    is_comparable = record.host == host.platform() and not may_differ
    if is_comparable and record.source != workspace.source.build_digest:
        raise GateError(f"the source has changed since {name} ran; run the whole release again")
    return record


def _reuse(workspace: Workspace, step: Step, key: str) -> bool:
    try:
        record = workspace.intact(step.name)
    except GateError:
        return False
    if record.key != key or not workspace.watched_are_unchanged(step.name):
        return False
    source = workspace.source
    current = msgspec.structs.replace(record, commit=source.commit, source=source.build_digest)
    if current != record:
        files.write(workspace.folder(step.name) / RECORD, files.to_json(current))
    return True


def _execute(
    workspace: Workspace, step: Step, action: Action, key: str, needs: dict[str, str]
) -> list[str]:
    # The old result goes first and the record comes last, so a killed step leaves no result.
    (workspace.folder(step.name) / RECORD).unlink(missing_ok=True)
    out = files.empty_folder(workspace.folder(step.name))
    scratch = files.empty_folder(workspace.scratch(step.name))
    started = time.monotonic()
    with console.step(step.name, workspace.log(step.name)):
        try:
            result = action.execute(workspace, step, out)
        except WheelsetError as error:
            raise type(error)(_explained(workspace, step, error)) from None
    failures: list[str] = getattr(result, "failures", [])
    record = Record(
        project=workspace.plan.project,
        step=step.name,
        commit=workspace.source.commit,
        key="" if failures else key,
        needs=needs,
        files={name: files.sha256(path) for name, path in files.listing(out).items()},
        result=result,
        source=workspace.source.build_digest,
        host=host.platform(),
        seconds=round(time.monotonic() - started, 1),
    )
    files.write(out / RECORD, files.to_json(record))
    if not failures:
        files.remove(scratch)
    return failures


def _explained(workspace: Workspace, step: Step, error: WheelsetError) -> str:
    subject = f"{step.name}: variant {step.variant}" if step.variant else step.name
    again = _command(workspace, step)
    repeat = f"\nRepeat: {shlex.join(again)}" if again else ""
    return f"{subject}: {error}{repeat}\nLog: {workspace.log(step.name)}"


def _command(workspace: Workspace, step: Step) -> list[str]:
    """What runs one step again."""
    made = workspace.plan
    if made.scope.use != "release":
        return ["nox", "-s", "job", "--", step.name] if made.scope.use == "workflow" else []
    again = ["wheelset", "release", str(workspace.project.root), "--step", step.name]
    if workspace.home != workspace.project.root:
        again = ["nox", "-s", step.name]
    if named := [workspace.python] if workspace.python else made.scope.pythons:
        again.insert(0, f"WHEELSET_PYTHONS={','.join(named)}")
    platform = made.platforms.get(step.platform)
    is_portable = made.scope.identifiers is not None
    if is_portable or (platform and platform.cross):
        builder = "cibuildwheel" if is_portable else "host"
        names = ",".join(made.platforms)
        again[:0] = [f"WHEELSET_PLATFORMS={names}", f"WHEELSET_BUILDER={builder}"]
    return again


@cache
def _tool_digest() -> str:
    """A new wheelset may do any step differently."""
    own = files.listing(resources.PACKAGE) | files.listing(resources.BUILD_INPUTS)
    return files.digest([files.sha256(p) for name, p in own.items() if not name.endswith(".pyc")])
