"""The gate: only a release whose every planned result is present, and good, reaches `dist/`."""

import logging
from collections.abc import Sequence
from pathlib import Path

from wheelset.formats import release_json
from wheelset.formats.release_json import Release
from wheelset.steps.gate import dist, evidence, joining, report
from wheelset.system.errors import GateError, WheelsetError
from wheelset.workspace.state import Workspace

log = logging.getLogger(__name__)


def close(workspace: Workspace) -> None:
    release, sources = evidence.collect(workspace)
    if last := dist.last_release(workspace.dist):
        release = joining.carry_over(last, release)
    if release.failures:
        page = dist.write_reports(workspace.work / "failed", release)
        raise _refusal(release, page)
    dist.replace(workspace.dist, release, sources, workspace.scratch("gate"))
    _announce(release, workspace.dist)


def explain(workspace: Workspace) -> Path:
    """Write the report of a release that has failed, away from `dist/`. Returns the page."""
    return dist.write_reports(workspace.work / "failed", evidence.collect(workspace)[0])


def join(workspace: Workspace, results: Sequence[Path]) -> None:
    """Add results from other machines to the release in `dist/`, if they are of its wheels."""
    errors: list[WheelsetError] = []
    with workspace.locked("gate"):
        release = release_json.read(workspace.dist)
        for path in results:
            try:
                release, shortfalls = joining.add(release, path)
            except WheelsetError as error:  # the other files may hold failures, which must be kept
                errors.append(error)
            else:
                errors += map(GateError, shortfalls)
        page = dist.write_reports(workspace.dist, release)
    if release.failures:
        errors.append(_refusal(release, page))
    if errors:
        raise type(errors[0])("\n".join(map(str, errors)))
    _announce(release, workspace.dist)


def _refusal(release: Release, page: Path) -> GateError:
    return GateError("\n  ".join(["the gate failed:", *release.failures]) + f"\nReport: {page}")


def _announce(release: Release, directory: Path) -> None:
    print(report.text(release), flush=True)
    outcome = "not publishable" if release.blockers else "passed"
    log.info("gate: %s; see %s", outcome, directory / "report.html")
