"""The companions step. It runs once for a release, after every platform's merge."""

from dataclasses import dataclass
from pathlib import Path

from wheelset.formats import manifest, metadata, requirements, wheels
from wheelset.formats.names import Distribution
from wheelset.formats.release_json import Role
from wheelset.formats.results.build import Merged
from wheelset.formats.results.companions import Companions
from wheelset.planning.plan import BackendPlan, Offer, Step
from wheelset.steps.companions import labels, selector
from wheelset.system.errors import BuildError
from wheelset.workspace.context import Context
from wheelset.workspace.state import Workspace


@dataclass(frozen=True)
class Inputs:
    backends: dict[str, BackendPlan]
    offers: dict[str, Offer]
    machines: dict[str, str]
    """Each platform's system and architecture, as the selector spells them."""


def inputs(workspace: Workspace, step: Step) -> Inputs:
    plan = workspace.plan
    machines = {name: f"{each.os}-{each.arch}" for name, each in plan.platforms.items()}
    return Inputs(plan.backends, plan.offers, machines)


def execute(inputs: Inputs, context: Context) -> Companions:
    out, scratch = context.out, context.scratch
    cores: dict[Path, list[str]] = {}
    shipped: dict[str, dict[str, manifest.Backend]] = {}
    needed: dict[str, dict[frozenset[str], list[str]]] = {}
    for merge in context.needs:
        directory = merge.path
        for family in merge.result(Merged).families:
            cores[directory / family.core] = list(family.backends)
            with wheels.open_wheel(directory / family.core) as archive:
                described = manifest.read(archive)
            here = shipped.setdefault(inputs.machines[merge.step.platform], {})
            here |= {backend.name: backend for backend in (described.backends if described else ())}
            for name, wheel in family.backends.items():
                own = metadata.read(directory / wheel)["requires_dist"][1:]  # the first is the core
                needed.setdefault(name, {})[frozenset(own)] = own
    if not cores:
        return Companions({})
    fields = metadata.read(next(iter(cores)))
    core = Distribution(fields["name"], wheels.name_and_version(next(iter(cores)).name)[1])

    # PEP 508 markers cannot distinguish glibc from musl, or foresee that an optional backend was
    # left out. Where no real wheel fits, installers take this empty one. uv may read it in place of
    # the real ones, so its dependencies are theirs.
    roles: dict[str, Role] = {}
    for name, backend in inputs.backends.items():
        dependencies, *others = needed.get(name, {}).values() or [list(backend.dependencies)]
        if others:
            union = sorted({each for own in (dependencies, *others) for each in own})
            raise BuildError(
                f"the {name} wheels link to different libraries on different platforms, but uv "
                f"assumes that they all have the same dependencies; list {union} in "
                f"[tool.wheelset.backends.{backend.group}] `dependencies`"
            )
        content = metadata.backend_metadata(fields, name, backend.group, dependencies)
        roles[metadata.write_empty_wheel(out, core.companion(name), content)] = "placeholder"
    if requirements.has_selector(inputs.offers):
        backends = {machine: list(each.values()) for machine, each in shipped.items()}
        written = selector.write(out, core, fields, inputs.offers, backends, scratch)
        roles |= dict.fromkeys(written, "selector")
    labelled = labels.write(out, core, inputs.backends, inputs.offers, cores, scratch)
    roles |= dict.fromkeys(labelled, "labelled")
    return Companions(roles)
