"""The gate: only a release whose every planned result is present, and good, reaches `dist/`."""

import logging
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from wheelset.formats import release_json
from wheelset.formats.release_json import Release
from wheelset.steps.gate import dist, evidence, joining, other_pythons, report
from wheelset.steps.gate.inputs import Inputs as Inputs
from wheelset.system.errors import GateError, WheelsetError

log = logging.getLogger(__name__)


def close(inputs: Inputs, unusable: Mapping[str, str] = {}) -> None:
    """`unusable` has the steps whose results are missing or not to be trusted, with the reason."""
    release, sources = evidence.collect(inputs, unusable)
    spared: set[str] = set()
    if last := dist.last_release(inputs.dist):
        release = joining.carry_over(last, release)
        release, sources, spared = other_pythons.keep(last, release, sources, inputs.dist)
    _require_no_failure(inputs, release)
    dist.replace(inputs.dist, release, sources, inputs.work.scratch("gate"), spared)
    _announce(release, inputs.dist)


def judge(inputs: Inputs) -> tuple[Release, dict[str, Path]]:
    """Print the report of a release that has no failure, and say where its files are."""
    release, sources = evidence.collect(inputs)
    _require_no_failure(inputs, release)
    dist.write_reports(inputs.work.own / "report", release)
    print(report.text(release), file=sys.stderr, flush=True)
    return release, sources


def _require_no_failure(inputs: Inputs, release: Release) -> None:
    if release.failures:
        raise _refusal(release, dist.write_reports(inputs.work.own / "failed", release))


def explain(inputs: Inputs) -> Path:
    """Write the report of a release that has failed, away from `dist/`. Returns the page."""
    return dist.write_reports(inputs.work.own / "failed", evidence.collect(inputs)[0])


def join(inputs: Inputs, results: Sequence[Path]) -> None:
    """Add results from other machines to the release in `dist/`, if they are of its wheels."""
    errors: list[WheelsetError] = []
    with inputs.work.locked("gate"):
        release = release_json.read(inputs.dist)
        for path in results:
            try:
                release, shortfalls = joining.add(release, path)
            except WheelsetError as error:  # the other files may hold failures, which must be kept
                errors.append(error)
            else:
                errors += map(GateError, shortfalls)
        page = dist.write_reports(inputs.dist, release)
    if release.failures:
        errors.append(_refusal(release, page))
    if errors:
        raise type(errors[0])("\n".join(map(str, errors)))
    _announce(release, inputs.dist)


def _refusal(release: Release, page: Path) -> GateError:
    return GateError("\n  ".join(["the gate failed:", *release.failures]) + f"\nReport: {page}")


def _announce(release: Release, directory: Path) -> None:
    print(report.text(release), flush=True)
    outcome = "not publishable" if release.blockers else "passed"
    log.info("gate: %s; see %s", outcome, directory / "report.html")
