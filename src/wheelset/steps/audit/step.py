"""The audit step: every wheel of one platform, against the plan."""

from functools import partial
from pathlib import Path

from msgspec.structs import replace

from wheelset.formats import manifest, wheels
from wheelset.formats.results.audit import Audited
from wheelset.formats.results.build import Merged
from wheelset.planning.plan import Step
from wheelset.steps.audit import contents, family, flags
from wheelset.steps.audit.policy import Policy
from wheelset.system.errors import GateError
from wheelset.workspace.state import Workspace


def inputs(workspace: Workspace, step: Step) -> object:
    platform = workspace.plan.platforms[step.platform]
    return [platform.variants, platform.backends, workspace.project.config.exempt]


def execute(workspace: Workspace, step: Step, out: Path) -> Audited:
    platform, merge = workspace.plan.platforms[step.platform], f"merge-{step.platform}"
    folder, audits = workspace.folder(merge), []
    for merged in workspace.result(merge, Merged).families:
        with wheels.open_wheel(folder / merged.core) as archive:
            described = manifest.read(archive)
        if described is None:
            raise GateError(f"{merged.core} has no manifest")
        policy = Policy(
            manifest=described,
            exemptions=workspace.project.config.exempt,
            system_libraries={n: b.system_libraries for n, b in platform.backends.items()},
            tiers={name: backend.tiers for name, backend in platform.backends.items()},
            toolchains={variant.name: variant.toolchain for variant in merged.variants},
        )
        audits += family.audit(
            folder / merged.core,
            {backend: folder / name for backend, name in merged.backends.items()},
            policy,
            workspace.scratch(step.name),
            partial(contents.planned, platform, merged, described),
        )
    for index, audit in enumerate(audits):
        if found := {f.feature for f in audit.findings if f.feature and not f.exempt}:
            source = workspace.source
            audits[index] = replace(audit, hints=flags.hints(source.root, source.paths, found))
    return Audited(audits)
