"""The audit step: every wheel of one platform, against the plan."""

from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from wheelset.formats import manifest, wheels
from wheelset.formats.results.audit import Audited
from wheelset.formats.results.build import Merged, WheelFamily
from wheelset.planning.config import Exemption
from wheelset.planning.plan import PlatformPlan, Step
from wheelset.steps.audit import advice, contents, family
from wheelset.steps.audit.policy import Policy
from wheelset.system.errors import GateError
from wheelset.workspace.context import Context, Unkeyed
from wheelset.workspace.state import Workspace


@dataclass(frozen=True)
class Inputs:
    platform: PlatformPlan
    exemptions: tuple[Exemption, ...]
    adviser: Unkeyed[advice.Adviser]
    """For naming the flag behind a failure."""


def inputs(workspace: Workspace, step: Step) -> Inputs:
    platform = replace(workspace.plan.platforms[step.platform], targets=())
    adviser = advice.Adviser.of(workspace, platform)
    return Inputs(platform, workspace.project.config.exempt, Unkeyed(adviser))


def execute(inputs: Inputs, context: Context) -> Audited:
    platform, adviser, (merge,) = inputs.platform, inputs.adviser.value, context.needs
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
        origin = partial(_origin, merged, policy)
        audits += [
            adviser.advised(a, directory / a.wheel, origin) if a.failures else a for a in found
        ]
    return Audited(audits)


def _origin(merged: WheelFamily, policy: Policy, file: str) -> tuple[str, advice.Flags]:
    owner = policy.variant(file)
    shipped = next(each for each in merged.variants if owner is None or each.name == owner.name)
    return policy.original(file), shipped.kept_flags
