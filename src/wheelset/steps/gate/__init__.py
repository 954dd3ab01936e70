"""The gate: only a release whose every planned result is present, and good, reaches `dist/`."""

import logging
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from wheelset.formats import release_json
from wheelset.formats.release_json import Release
from wheelset.steps.gate import dist, evidence, joining, other_pythons, report
from wheelset.system.errors import GateError, WheelsetError
from wheelset.workspace.state import Workspace

log = logging.getLogger(__name__)


def close(workspace: Workspace, unusable: Mapping[str, str] = {}) -> None:
    """`unusable` has the steps whose results are missing or not to be trusted, with the reason."""
    release, sources = evidence.collect(workspace, unusable)
    spared: set[str] = set()
    if last := dist.last_release(workspace.dist):
        release = joining.carry_over(last, release)
        release, sources, spared = other_pythons.keep(last, release, sources, workspace.dist)
    _require_no_failure(workspace, release)
    dist.replace(workspace.dist, release, sources, workspace.scratch("gate"), spared)
    _announce(release, workspace.dist)


def judge(workspace: Workspace) -> tuple[Release, dict[str, Path]]:
    """Print the report of a release that has no failure, and say where its files are."""
    release, sources = evidence.collect(workspace)
    _require_no_failure(workspace, release)
    dist.write_reports(workspace.work / "report", release)
    print(report.text(release), file=sys.stderr, flush=True)
    return release, sources


def _require_no_failure(workspace: Workspace, release: Release) -> None:
    if release.failures:
        raise _refusal(release, dist.write_reports(workspace.work / "failed", release))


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
