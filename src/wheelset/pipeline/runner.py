"""Running one step of the plan, unless its inputs are the same as when it last succeeded."""

import logging
import shlex
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, Protocol, TypeVar

import msgspec

from wheelset.pipeline import pythons
from wheelset.planning.ci import ExtraSteps
from wheelset.planning.plan import Kind, Step
from wheelset.system import console, environments, files, host, resources
from wheelset.system.errors import GateError, WheelsetError
from wheelset.workspace import context as contexts
from wheelset.workspace.context import Context
from wheelset.workspace.results import STEP_RECORD, Finished, StepRecord
from wheelset.workspace.state import Workspace

log = logging.getLogger(__name__)

Inputs = TypeVar("Inputs")


class Action(Protocol[Inputs]):
    """A step's module. `workspace.context` has the rules."""

    def inputs(self, workspace: Workspace, step: Step) -> Inputs: ...

    def execute(self, inputs: Inputs, context: Context) -> msgspec.Struct:
        """A result with `failures` fails the step."""


def _action(kind: Kind) -> Action[Any]:
    """Each is imported only when it is due: together they take longer than a step that is done."""
    match kind:
        case "sdist":
            from wheelset.steps.building import sdist

            return sdist
        case "rebuild":
            from wheelset.steps.building import rebuild

            return rebuild
        case "build":
            from wheelset.steps.building import step as build

            return build
        case "inspect":
            from wheelset.pipeline import inspection

            return inspection
        case "ordinary":
            from wheelset.steps.building.cibuildwheel import ordinary

            return ordinary
        case "merge":
            from wheelset.steps.merge import step as merge

            return merge
        case "audit":
            from wheelset.steps.audit import step as audit

            return audit
        case "verify":
            from wheelset.steps.verify import step as verify

            return verify
        case "gpu":
            from wheelset.steps.verify import on_gpu

            return on_gpu
        case _:
            from wheelset.steps.companions import step as companions

            return companions


def run_step(workspace: Workspace, step: Step) -> None:
    python = pythons.of(workspace)
    with workspace.work.locked(step.name), environments.building_for(python):
        if step.kind == "gate":
            _close(workspace, step)
            return
        # An inspection hands nothing on. It only has to come first.
        read = (name for name in step.needs if workspace.plan.steps[name].kind != "inspect")
        needs = [_needed(workspace, name) for name in read]
        if len({each.record.source for each in needs if step.kind == "merge"}) > 1:
            raise GateError(f"the builds of {step.platform} are not all from the same source")
        action = _action(step.kind)
        inputs = action.inputs(workspace, step)
        key = contexts.key([_tool_digest(), inputs, _identities(needs), python])
        if _reuse(workspace, step, key):
            log.info("%s: up to date", step.name)
            return
        started = time.monotonic()
        context = Context(step, needs, workspace.results.path(step.name), workspace.work)
        failures = _execute(workspace, context, partial(action.execute, inputs), key)
        if failures:
            from wheelset.steps import gate

            page = gate.explain(gate.Inputs.of(workspace))
            raise GateError("\n  ".join([f"{step.name} failed:", *failures]) + f"\nReport: {page}")
        log.info("%s: done in %.1f s", step.name, time.monotonic() - started)


def _identities(needs: Sequence[Finished]) -> dict[str, str]:
    return {each.step.name: each.record.identity for each in needs}


def _close(workspace: Workspace, step: Step) -> None:
    """The gate reports on all that is there, so that one missing result hides no other."""
    from wheelset.steps import gate

    unusable = {}
    for name in step.needs:
        try:
            _needed(workspace, name)
        except GateError as error:
            unusable[name] = str(error)
    gate.close(gate.Inputs.of(workspace), unusable)


def _needed(workspace: Workspace, name: str) -> Finished:
    record = workspace.results.intact(name)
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
    return Finished(workspace.plan.steps[name], workspace.results.path(name), record)


def _reuse(workspace: Workspace, step: Step, key: str) -> bool:
    try:
        record = workspace.results.intact(step.name)
    except GateError:
        return False
    if record.key != key or not workspace.work.watched_are_unchanged(step.name):
        return False
    source = workspace.source
    current = msgspec.structs.replace(record, commit=source.commit, source=source.build_digest)
    if current != record:
        files.write(workspace.results.path(step.name) / STEP_RECORD, files.to_json(current))
    return True


def _execute(
    workspace: Workspace, context: Context, execute: Callable[[Context], msgspec.Struct], key: str
) -> list[str]:
    step, out = context.step, context.out
    # The old result goes first and the record comes last, so a killed step leaves no result.
    (out / STEP_RECORD).unlink(missing_ok=True)
    files.empty_directory(out)
    scratch = files.empty_directory(context.scratch)
    started = time.monotonic()
    with console.step(step.name, workspace.work.log(step.name)):
        try:
            result = execute(context)
        except WheelsetError as error:
            raise type(error)(_explained(workspace, step, error)) from None
    failures: list[str] = getattr(result, "failures", [])
    record = StepRecord(
        project=workspace.plan.project,
        step=step.name,
        commit=workspace.source.commit,
        key="" if failures else key,
        needs=_identities(context.needs),
        files={name: files.sha256(path) for name, path in files.listing(out).items()},
        result=result,
        source=workspace.source.build_digest,
        host=host.platform(),
        seconds=round(time.monotonic() - started, 1),
    )
    files.write(out / STEP_RECORD, files.to_json(record))
    if not failures:
        files.remove(scratch)
    return failures


def _explained(workspace: Workspace, step: Step, error: WheelsetError) -> str:
    subject = f"{step.name}: variant {step.variant}" if step.variant else step.name
    again = _command(workspace, step)
    repeat = f"\nRepeat: {shlex.join(again)}" if again else ""
    return f"{subject}: {error}{repeat}\nLog: {workspace.work.log(step.name)}"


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
