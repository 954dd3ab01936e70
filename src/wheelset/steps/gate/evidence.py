"""Gathering the steps' results into one record, and finding what is missing from it."""

from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

import msgspec

from wheelset import __version__
from wheelset.formats.release_json import Artifact, FamilyRecord, Release, Role
from wheelset.formats.results.audit import Audited
from wheelset.formats.results.build import Merged
from wheelset.formats.results.companions import Companions
from wheelset.formats.results.verify import Verified
from wheelset.planning.plan import PlatformPlan
from wheelset.steps.gate import dependencies, speed
from wheelset.system.errors import GateError
from wheelset.workspace.state import Workspace

T = TypeVar("T")


def collect(workspace: Workspace) -> tuple[Release, dict[str, Path]]:
    """The release as it stands, and where each of its artifacts is."""
    evidence = _Evidence(workspace)
    families = [f for each in workspace.plan.platforms.values() for f in evidence.families(each)]
    if evidence.result("sdist", dict):
        for name in workspace.record("sdist").files:
            evidence.add_artifact("sdist", name, "sdist")
    if "companions" in workspace.plan.steps:
        companions = evidence.result("companions", Companions)
        for name, role in companions.roles.items() if companions else ():
            evidence.add_artifact("companions", name, role)
    if not evidence.problems:
        evidence.problems += dependencies.problems(workspace, evidence.artifacts, evidence.sources)
    config = workspace.project.config
    slow = [
        each
        for f in families
        for each in speed.slow_levels(f, workspace.project.catalogue, config.min_speedup)
    ]
    versions = sorted({family.wheels.core.split("-")[1] for family in families})
    if len(versions) > 1:
        evidence.problems.append(f"the wheels have different versions: {', '.join(versions)}")
    release = Release(
        wheelset=__version__,
        name=families[0].wheels.name if families else workspace.plan.project,
        version=", ".join(versions),
        commit=workspace.source.commit,
        artifacts=evidence.artifacts,
        families=families,
        problems=evidence.problems + (slow if config.min_speedup else []),
        notes=evidence.notes + ([] if config.min_speedup else slow),
        allow_untested=list(config.allow_untested),
    )
    return release, evidence.sources


class _Evidence:
    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.problems: list[str] = []
        self.notes: list[str] = []
        self.artifacts: list[Artifact] = []
        self.sources: dict[str, Path] = {}

    def result(self, step: str, kind: type[T]) -> T | None:
        """A step's result, unless it is missing or was made from other wheels than those here."""
        try:
            record = self._workspace.record(step)
            if self._workspace.plan.steps[step].kind in ("audit", "verify", "companions"):
                for name in self._workspace.plan.steps[step].needs:
                    if record.needs.get(name) != self._workspace.record(name).identity:
                        raise GateError(f"the result of {step} is about another {name}")
        except GateError as error:
            self.problems.append(str(error))
            return None
        return msgspec.convert(record.result, kind)

    def add_artifact(self, step: str, name: str, role: Role) -> None:
        path = self.sources[name] = self._workspace.folder(step) / name
        digest = self._workspace.record(step).files[name]
        self.artifacts.append(Artifact(name, role, digest, path.stat().st_size))

    def families(self, platform: PlatformPlan) -> Iterator[FamilyRecord]:
        merge = f"merge-{platform.name}"
        found = self.result(merge, Merged)
        merged = found or Merged([])
        if found and not merged.families:
            self.notes.append(f"{platform.name} is left out: the project builds nothing for it")
        audited = self.result(f"audit-{platform.name}", Audited)
        verified = self.result(f"verify-{platform.name}", Verified)
        for wheels in merged.families:
            names = [wheels.core, *wheels.backends.values()]
            for name in names:
                self.add_artifact(merge, name, "core" if name == wheels.core else "backend")
            family = FamilyRecord(
                platform=platform.name,
                wheels=msgspec.structs.replace(
                    wheels, left_out=platform.left_out | wheels.left_out
                ),
                audits=[a for a in (audited.wheels if audited else []) if a.wheel in names],
                cells=[
                    cell
                    for verdict in (verified.wheels if verified else [])
                    if verdict.wheel == wheels.core
                    for cell in verdict.cells
                ],
            )
            if audited:
                unread = set(names) - {audit.wheel for audit in family.audits}
                self.problems += [f"{name} was not audited" for name in sorted(unread)]
            if verified:
                self.problems += self._skipped(platform, family)
            yield family

    def _skipped(self, platform: PlatformPlan, family: FamilyRecord) -> list[str]:
        """An untested cell has a reason. A target or variant with no cell was simply skipped."""
        entries = self._workspace.project.catalogue.targets
        backends = {None, *family.wheels.backends}
        targets = [
            t for t in platform.targets if t not in entries or entries[t].backend in backends
        ]
        reported = {name for cell in family.cells for name in (cell.target, cell.variant)}
        planned = [*targets, *(variant.name for variant in family.wheels.variants)]
        return [
            f"{family.wheels.core}: {name} was planned, but has no result"
            for name in planned
            if name not in reported
        ]
