"""Gathering the steps' results into one record, and finding what is missing from it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

import msgspec
from packaging.utils import parse_wheel_filename

from wheelset import __version__
from wheelset.formats import pypi
from wheelset.formats import wheels as wheel_files
from wheelset.formats.release_json import Artifact, FamilyRecord, Release, Role
from wheelset.formats.results.audit import Audited, WheelAudit
from wheelset.formats.results.build import Built, Merged, Rebuilt, Sdist, WheelFamily
from wheelset.formats.results.companions import Companions
from wheelset.formats.results.verify import Verified
from wheelset.planning.plan import Kind, Plan, PlatformPlan, Step
from wheelset.shipped.loader.gpu.api_table import api_of
from wheelset.steps.gate import dependencies, joining, speed, undecided
from wheelset.steps.gate.inputs import Inputs
from wheelset.system.errors import GateError

T = TypeVar("T")


def collect(inputs: Inputs, unusable: Mapping[str, str] = {}) -> tuple[Release, dict[str, Path]]:
    """The release as it stands, and where each of its artifacts is.

    `unusable` has the steps whose results are not to be read, with the reason.
    """
    evidence = _Evidence(inputs, unusable)
    families = [family for step in evidence.steps("merge") for family in evidence.families(step)]
    for step in evidence.steps("ordinary"):
        evidence.add_ordinary(step, families)
    if inputs.plan.scope.use != "job":
        evidence.notes += [f"{n} is left out: {why}" for n, why in inputs.plan.left_out.items()]
    incomplete = [reason for step in evidence.steps("sdist") for reason in evidence.add_sdist(step)]
    evidence.notes += _notes_on_source(inputs, families)
    for step in evidence.steps("companions"):
        companions = evidence.result(step, Companions) or Companions({})
        for name, role in companions.roles.items():
            evidence.add_artifact(step, name, role)
    # One job of several has only a part of the release.
    if not evidence.problems and inputs.plan.scope.use != "job":
        evidence.problems += dependencies.problems(
            inputs.plan, evidence.artifacts, evidence.sources
        )
    for family in families:
        slow = speed.slow_levels(family, inputs.catalogue, inputs.min_speedup)
        (evidence.problems if inputs.min_speedup else evidence.notes).extend(slow)
    version = evidence.version()
    on_gpus = {step.name: evidence.result(step, Verified) for step in evidence.steps("gpu")}
    release = Release(
        wheelset=__version__,
        name=families[0].wheels.name if families else inputs.plan.project,
        version=version,
        commit=inputs.source.commit,
        dirty=inputs.source.dirty,
        source=inputs.source.build_digest,
        size_limit=inputs.size_limit,
        artifacts=evidence.artifacts,
        families=families,
        problems=evidence.problems,
        notes=list(dict.fromkeys(evidence.notes)),
        allow_untested=_with_parts(inputs.allow_untested, inputs.plan),
        require_hardware=_with_parts(inputs.require_hardware, inputs.plan),
        incomplete=incomplete,
        refusals=_refusals(inputs, evidence),
    )
    for name, verified in on_gpus.items():
        if verified and families:
            try:
                release, _ = joining.add_verified(release, verified, name, name)
            except GateError as error:
                release = msgspec.structs.replace(release, problems=[*release.problems, str(error)])
    return release, evidence.sources


def _notes_on_source(inputs: Inputs, families: Sequence[FamilyRecord]) -> Iterator[str]:
    if inputs.source.dirty:
        yield "the source has uncommitted changes, so the commit alone does not give it"
    for variant in (variant for family in families for variant in family.wheels.variants):
        yield from (f"the project sets {each}, which was overridden" for each in variant.overridden)


def _last_of_each(audits: Iterable[WheelAudit]) -> list[WheelAudit]:
    """A backend wheel for every Python is audited with each core. A failure is never dropped."""
    ordered = sorted(audits, key=lambda audit: bool(audit.failures))
    return list({audit.wheel: audit for audit in ordered}.values())


def _with_parts(allowed: Sequence[str], plan: Plan) -> list[str]:
    """A backend's name stands for each of the wheels that it is split over."""
    parts = (
        entry.removesuffix(backend.group) + name
        for entry in allowed
        for name, backend in plan.backends.items()
        if entry.rpartition("/")[2] == backend.group
    )
    return list(dict.fromkeys([*allowed, *parts]))


def _refusals(inputs: Inputs, evidence: "_Evidence") -> list[str]:
    """What `wheelset publish` would say of the files, for the index that the workflow uses."""
    return pypi.refusals(
        [evidence.sources[each.path] for each in evidence.artifacts if each.role != "labelled"],
        inputs.index_size_limit,
        pypi.is_pypi(inputs.index),
    )


class _Evidence:
    def __init__(self, inputs: Inputs, unusable: Mapping[str, str]) -> None:
        self._inputs, self._unusable = inputs, unusable
        self.problems = list(unusable.values())
        self.notes: list[str] = []
        self.artifacts: list[Artifact] = []
        self.sources: dict[str, Path] = {}

    def steps(self, kind: Kind, needing: Step | None = None) -> list[Step]:
        return [
            step
            for step in self._inputs.plan.steps.values()
            if step.kind == kind and (needing is None or needing.name in step.needs)
        ]

    def result(self, step: Step, kind: type[T]) -> T | None:
        """A step's result, unless it is missing or was made from other wheels than those here."""
        if step.name in self._unusable or not self._unusable.keys().isdisjoint(step.needs):
            return None
        try:
            record = self._inputs.results.record(step.name)
            for name in step.needs:
                # In CI the builds stay on their own runners, so their results are not at hand.
                is_here = self._inputs.plan.steps[name].kind not in ("build", "inspect")
                if is_here and record.needs.get(name) != self._inputs.results.record(name).identity:
                    raise GateError(
                        f"{name} has run again since {step.name} read it; run {step.name} again"
                    )
        except GateError as error:
            self.problems.append(str(error))
            return None
        return msgspec.convert(record.result, kind)

    def add_artifact(self, step: Step, name: str, role: Role) -> None:
        if name in self.sources:  # a backend wheel can belong to several families
            return
        path = self.sources[name] = self._inputs.results.path(step.name) / name
        digest = self._inputs.results.record(step.name).files[name]
        self.artifacts.append(Artifact(name, role, digest, path.stat().st_size))

    def add_sdist(self, step: Step) -> list[str]:
        """Returns the reason why the release must wait for its sdist, if there is one."""
        (rebuild,) = self.steps("rebuild", step)
        sdist, rebuilt = self.result(step, Sdist), self.result(rebuild, Rebuilt)
        if rebuilt and rebuilt.withheld and rebuilt.is_fault:
            return [rebuilt.withheld]
        if rebuilt and rebuilt.withheld:
            self.notes.append(f"there is no sdist: {rebuilt.withheld}")
        elif sdist and rebuilt:
            self.add_artifact(step, sdist.filename, "sdist")
        return []

    def version(self) -> str:
        """The project's wheels must all have one name and one version."""
        own = [
            parse_wheel_filename(a.path) for a in self.artifacts if a.role in ("core", "ordinary")
        ]
        names, versions = (sorted({str(each[index]) for each in own}) for index in (0, 1))
        if names[1:]:
            self.problems.append(f"the wheels are of different projects: {', '.join(names)}")
        if versions[1:]:
            self.problems.append(f"the wheels have different versions: {', '.join(versions)}")
        return ", ".join(versions)

    def add_ordinary(self, step: Step, families: Sequence[FamilyRecord]) -> None:
        """An abi3 or py3-none wheel may be built on both sides. The one with variants is kept."""
        planned, built = self._inputs.plan.ordinary[step.name], self.result(step, Built)
        covered = {
            wheel_files.abi(f.wheels.core) for f in families if f.platform == planned.platform
        }
        names = [
            name for name in (built.wheels if built else ()) if wheel_files.abi(name) not in covered
        ]
        for name in names:
            self.add_artifact(step, name, "ordinary")
        if names:
            self.notes.append(f"{' '.join(planned.identifiers)}: no variants, as {planned.reason}")

    def families(self, merge: Step) -> Iterator[FamilyRecord]:
        platform = self._inputs.plan.platforms[merge.platform]
        merged = self.result(merge, Merged)
        if merged and not merged.families:
            self.notes.append(f"{platform.name} is left out: the project builds nothing for it")
        audited = (self.result(step, Audited) for step in self.steps("audit", merge))
        audits = [audit for each in audited if each for audit in each.wheels]
        self.notes += (warning for audit in audits for warning in audit.warnings)
        verified = (self.result(step, Verified) for step in self.steps("verify", merge))
        verdicts = {verdict.wheel: verdict for each in verified if each for verdict in each.wheels}
        if merged is None:
            return
        for wheels in merged.families:
            names = [wheels.core, *wheels.backends.values()]
            for name in names:
                self.add_artifact(merge, name, "core" if name == wheels.core else "backend")
            verdict = verdicts.get(wheels.core)
            cells = verdict.cells if verdict else []
            own = _last_of_each(audit for audit in audits if audit.wheel in names)
            yield FamilyRecord(
                platform=platform.name,
                wheels=msgspec.structs.replace(
                    wheels, left_out=platform.left_out | wheels.left_out
                ),
                audits=[undecided.with_evidence(a, cells, self._inputs.catalogue) for a in own],
                cells=cells,
                targets=self._targets(platform, wheels),
                settings=verdict.settings if verdict else None,
            )

    def _targets(self, platform: PlatformPlan, wheels: WheelFamily) -> list[str]:
        """The platform's targets, less those of backends that were not built."""
        known = self._inputs.catalogue.targets
        backends = {None, *wheels.backends, *map(api_of, wheels.backends)}
        return [t for t in platform.targets if t not in known or known[t].backend in backends]
