"""The audit step: every wheel of one platform, against the plan."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from wheelset.formats import manifest, wheels
from wheelset.formats.results.audit import Audited, WheelAudit
from wheelset.formats.results.build import Merged, WheelFamily
from wheelset.formats.wheels import VENDORED
from wheelset.planning.config import Exemption
from wheelset.planning.plan import PlatformPlan, Step
from wheelset.steps.audit import advice, contents, family
from wheelset.steps.audit.policy import Policy
from wheelset.steps.audit.rules import matches_file
from wheelset.system.errors import GateError
from wheelset.workspace.context import Context, Unkeyed
from wheelset.workspace.source import Source
from wheelset.workspace.state import Workspace


@dataclass(frozen=True)
class Inputs:
    platform: PlatformPlan
    exemptions: tuple[Exemption, ...]
    source: Unkeyed[Source]
    """For naming the flag behind a failure."""


def inputs(workspace: Workspace, step: Step) -> Inputs:
    platform = replace(workspace.plan.platforms[step.platform], targets=())
    return Inputs(platform, workspace.project.config.exempt, Unkeyed(workspace.source))


def execute(inputs: Inputs, context: Context) -> Audited:
    platform, source, (merge,) = inputs.platform, inputs.source.value, context.needs
    directory, audits = merge.path, []
    for merged in merge.result(Merged).families:
        with wheels.open_wheel(directory / merged.core) as archive:
            described = manifest.read(archive)
        if described is None:
            raise GateError(f"{merged.core} has no manifest")
        policy = Policy(
            manifest=described,
            exemptions=inputs.exemptions,
            system_libraries={n: b.system_libraries for n, b in platform.backends.items()},
            tiers={name: backend.tiers for name, backend in platform.backends.items()},
            toolchains={variant.name: variant.toolchain for variant in merged.variants},
        )
        found = family.audit(
            directory / merged.core,
            {backend: directory / name for backend, name in merged.backends.items()},
            policy,
            context.scratch,
            partial(contents.planned, platform, merged, described),
        )
        audits += [
            _advised(a, directory / a.wheel, merged, policy, source) if a.failures else a
            for a in found
        ]
    return Audited(audits)


def _advised(
    audit: WheelAudit, wheel: Path, merged: WheelFamily, policy: Policy, source: Source
) -> WheelAudit:
    """Add the flags that caused each file's leaks."""
    leaked: dict[str, set[str]] = {}
    for finding in audit.findings:
        if finding.feature and not finding.exempt:
            leaked.setdefault(finding.file, set()).add(finding.feature)
    hints, kept = [], {variant.name: variant.kept_flags for variant in merged.variants}
    with wheels.open_wheel(wheel) as archive:
        members = {wheels.installed_name(name): name for name in archive.namelist()}
        for file, features in leaked.items():
            name, content = policy.original(file), archive.read(members[file])
            variant = policy.variant(file)
            owner = variant.name if variant else merged.variants[0].name
            if matches_file(name, VENDORED):
                hints.append(advice.prebuilt(name))
            else:
                hints += advice.hints(
                    source.root, source.paths, name, content, features, kept[owner]
                )
    return replace(audit, hints=[*dict.fromkeys(hints), *audit.hints])
