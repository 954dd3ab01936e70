"""Running one job of the workflow: all that it does between fetching and storing results."""

import contextlib
import logging
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from wheelset.ci import jobs, sde
from wheelset.formats import pypi, release_json
from wheelset.pipeline import provision, pythons, release, runner
from wheelset.planning import runners, validation
from wheelset.planning.plan import Step
from wheelset.shipped.loader import cpu
from wheelset.system import files, host
from wheelset.system.errors import GateError, UsageError, WheelsetError
from wheelset.workspace.state import Workspace

log = logging.getLogger(__name__)

OUTGOING = "outgoing"
"""The directory, in the workspace's, that holds the results of this job alone."""


def run_job(root: Path, home: Path, names: Sequence[str]) -> None:
    """Run jobs of the workflow, or single steps of them. Their inputs must be here already."""
    workspace = release.prepare_workflow(
        root,
        home,
        small=os.environ.get("WHEELSET_SMALL") == "true",
        gpu_runners=os.environ.get("WHEELSET_FORK") != "true",
    )
    choices = {name: [step] for name, step in workspace.plan.steps.items()}
    choices |= {n: job.steps for n, job in jobs.divide(workspace.project, workspace.plan).items()}
    given = names or os.environ.get("WHEELSET_JOB", "").split()
    if not given:
        raise UsageError(f"name a job or a step after `--`: {', '.join(choices)}")
    for steps in [choices[validation.resolve("job", name, choices)] for name in given]:
        try:
            if steps[-1].kind == "gate":
                _close(workspace, steps)
                continue
            _set_up(workspace, steps)
            for step in steps:
                runner.run_step(workspace, step)
        finally:
            _collect(workspace, steps)


def _set_up(workspace: Workspace, steps: Sequence[Step]) -> None:
    """Install only what these steps use. A GPU runner is the project's own, and gets nothing."""
    kinds, part = {step.kind for step in steps}, release.narrowed(workspace, steps)
    for name in steps[0].needs:
        workspace.results.record(name)  # if an earlier job has failed, say so before installing
    if kinds & {"build", "ordinary"}:
        provision.install(part, ["build"])
        release.preflight(part)
    if "sdist" in kinds:
        provision.install_languages(part)
    if "verify" in kinds:
        provision.install(part, ["verify"])
        targets = (name for platform in part.plan.platforms.values() for name in platform.targets)
        uses_sde = part.plan.scope.has_sde and any(t.startswith(runners.SDE) for t in targets)
        if uses_sde and not release.as_here(workspace.project).has_sde:
            sde.put_on_path(cpu.system(), host.tools_directory() / "sde")
    if kinds & {"verify", "gpu"}:
        pythons.fetch_for_wheels(workspace)


def _close(workspace: Workspace, steps: Sequence[Step]) -> None:
    """Fail wherever `publish` would, so that a pull request is red whenever the tag would be."""
    *before, gate = steps
    for step in before:
        try:
            runner.run_step(workspace, step)
        except WheelsetError as error:  # the gate then names the step, beside all other faults
            show_failure(step.name, error)
            log.error("%s", error)
    try:
        runner.run_step(workspace, gate)
    finally:
        show_report(workspace)
    whole = release_json.read(workspace.dist)
    blockers = whole.blockers
    if workspace.project.has_dynamic_version and not pushed_tag():
        # Between tags, a version from git ends in the commit's hash.
        blockers = [each for each in blockers if not each.endswith(pypi.LOCAL_VERSION)]
    if blockers:
        advice = f"\n{release_json.UNTESTED_ADVICE}" if whole.untested else ""
        raise GateError("\n  ".join(["a tag could not publish this:", *blockers]) + advice)
    whole.require_origin(None, pushed_tag())


def _collect(workspace: Workspace, steps: Sequence[Step]) -> None:
    outgoing = files.empty_directory(workspace.work.own / OUTGOING)
    for step in steps:
        with contextlib.suppress(GateError):  # a step that left no result
            workspace.results.record(step.name)
            shutil.copytree(
                workspace.results.path(step.name), outgoing / step.name, copy_function=os.link
            )


def pushed_tag() -> str | None:
    is_tag = os.environ.get("GITHUB_REF_TYPE") == "tag"
    return os.environ.get("GITHUB_REF_NAME") if is_tag else None


def show_report(workspace: Workspace) -> None:
    """Make the latest report, of a pass or of a failure, the job's summary."""
    pages = [
        directory / "summary.md" for directory in (workspace.dist, workspace.work.own / "failed")
    ]
    if written := [page for page in pages if page.is_file()]:
        report = max(written, key=lambda page: page.stat().st_mtime_ns).read_text(encoding="utf-8")
        if not _add_to_summary(report):
            print(report)


def show_failure(session: str, error: Exception) -> None:
    """Put an error in the job's summary, as text whatever it holds."""
    message = f"{session}: {error}"
    fence = "`" * (max(map(len, re.findall("`+", message)), default=0) + 3)
    _add_to_summary(f"### Failed\n\n{fence}text\n{message}\n{fence}\n")


def _add_to_summary(markdown: str) -> bool:
    path = os.environ.get("GITHUB_STEP_SUMMARY")
    if path:
        with open(path, "a", encoding="utf-8", errors="replace") as summary:
            summary.write(f"{markdown}\n")
    return bool(path)
