"""The gate: only a release whose every planned result is present, and good, reaches `dist/`."""

import contextlib
import logging
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from wheelset.formats import release_json
from wheelset.formats.release_json import FamilyRecord, Release
from wheelset.formats.results.verify import Verified
from wheelset.steps.gate import dist, evidence, report
from wheelset.system.errors import GateError, UsageError
from wheelset.workspace.state import Workspace

log = logging.getLogger(__name__)


def close(workspace: Workspace) -> None:
    release, sources = evidence.collect(workspace)
    release = _with_earlier_joins(release, workspace.dist)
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
    with workspace.locked("gate"):
        release = release_json.read(workspace.dist)
        for path in results:
            release = _joined(release, path)
        page = dist.write_reports(workspace.dist, release)
    if release.failures:
        raise _refusal(release, page)
    _announce(release, workspace.dist)


def _joined(release: Release, path: Path) -> Release:
    try:
        verified = msgspec.json.decode(path.read_bytes(), type=Verified)
    except (OSError, msgspec.DecodeError) as error:
        raise UsageError(f"{path} is not a result of `wheelset verify --output`: {error}") from None
    hashes = {artifact.path: artifact.sha256 for artifact in release.artifacts}
    families = {family.wheels.core: family for family in release.families}
    for verdict in verified.wheels:
        for name in {verdict.wheel, *verdict.sha256}:
            if name not in hashes or hashes[name] != verdict.sha256.get(name):
                raise GateError(f"{path} is about another {name} than this release's")
        family = families[verdict.wheel]
        ran = [cell for cell in verdict.cells if cell.status != "untested"]
        families[verdict.wheel] = replace(family, joined=family.joined | {path.stem: ran})
    return replace(release, families=list(families.values()))


def _with_earlier_joins(release: Release, folder: Path) -> Release:
    """Results from other machines hold for as long as the wheels stay the same."""

    def identity(whole: Release, family: FamilyRecord) -> frozenset[str]:
        names = {family.wheels.core, *family.wheels.backends.values()}
        return frozenset(each.sha256 for each in whole.artifacts if each.path in names)

    earlier = {}
    with contextlib.suppress(UsageError):
        last = release_json.read(folder)
        earlier = {identity(last, family): family.joined for family in last.families}
    families = [replace(f, joined=earlier.get(identity(release, f), {})) for f in release.families]
    return replace(release, families=families)


def _refusal(release: Release, page: Path) -> GateError:
    return GateError("\n  ".join(["the gate failed:", *release.failures]) + f"\nReport: {page}")


def _announce(release: Release, folder: Path) -> None:
    print(report.text(release), flush=True)
    log.info("gate: passed; see %s", folder / "report.html")
