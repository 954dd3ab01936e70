"""Auditing one wheel file, with no project at hand."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from wheelset.formats import manifest, wheels
from wheelset.formats.manifest import Manifest
from wheelset.formats.results.audit import WheelAudit
from wheelset.planning import catalogue, validation
from wheelset.planning.config import Exemption
from wheelset.steps.audit import family
from wheelset.steps.audit.policy import Policy
from wheelset.steps.audit.tags import Promise
from wheelset.system.errors import UsageError


def audit(
    wheel: Path,
    cpu: str | None = None,
    exemptions: Sequence[Exemption] = (),
    known: catalogue.Catalogue | None = None,
) -> WheelAudit:
    """Judge a wheel against `cpu`; if wheelset made it, each variant against its own level."""
    with wheels.open_wheel(wheel) as archive:
        described, names = manifest.read(archive), set(archive.namelist())
    core, backends = wheel, {}
    if not described and any(name.startswith("_wheelset_") for name in names):
        core, described, backend = _core_beside(wheel, names)
        backends = {backend: wheel}
    drivers = {name: b.system_libraries for name, b in catalogue.builtin().backends.items()}
    known = known or catalogue.builtin()
    if cpu and "+" in cpu:
        cpu, known = known.level_name(cpu), known.with_levels([cpu])
    policy = Policy(
        catalogue=known, manifest=described, exemptions=exemptions, system_libraries=drivers
    )
    if cpu:
        policy = replace(policy, cpu=_level(wheel, cpu, policy))
    return family.audit(core, backends, policy)[-1]


def _level(wheel: Path, given: str, policy: Policy) -> str:
    arch_of = {name: arch for arch, levels in policy.levels.items() for name in levels}
    aliases = {a: name for name, level in catalogue.builtin().levels.items() for a in level.aliases}
    level = validation.resolve("CPU level", given, arch_of, aliases)
    arches = Promise.of(wheel.name).arches
    if arches and arch_of[level] not in arches:
        raise UsageError(
            f"{level} is a level of {arch_of[level]}, and {wheel.name} is not for that"
        )
    return level


def _core_beside(wheel: Path, names: set[str]) -> tuple[Path, Manifest, str]:
    """Only the core wheel's manifest says what a backend wheel must hold."""
    distribution = wheels.name_and_version(wheel.name)[0]
    for path in sorted(wheel.parent.glob("*.whl")):
        if distribution.startswith(f"{path.name.partition('-')[0]}_"):
            with wheels.open_wheel(path) as archive:
                described = manifest.read(archive)
            if described:
                for backend in described.backends:
                    if described and backend.stamp in names:
                        return path, described, backend.name
    raise UsageError(
        f"{wheel.name} is a backend wheel; put the core wheel of the same release beside it"
    )
