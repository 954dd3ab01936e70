"""The companions step. It runs once for a release, after every platform's merge."""

from pathlib import Path

from wheelset.formats import metadata, requirements
from wheelset.formats.names import Distribution
from wheelset.formats.release_json import Role
from wheelset.formats.results.build import Merged
from wheelset.formats.results.companions import Companions
from wheelset.planning.plan import Step
from wheelset.steps.companions import labels, selector
from wheelset.workspace.state import Workspace


def inputs(workspace: Workspace, step: Step) -> object:
    return workspace.plan.platforms


def execute(workspace: Workspace, step: Step, out: Path) -> Companions:
    plan, scratch = workspace.plan, workspace.scratch(step.name)
    cores: dict[Path, list[str]] = {}
    shipped: dict[str, list[str]] = {}
    for merge in step.needs:
        platform = plan.platforms[plan.steps[merge].platform]
        for family in workspace.result(merge, Merged).families:
            core = Distribution(family.name, family.core.split("-")[1])
            cores[workspace.folder(merge) / family.core] = list(family.backends)
            here = shipped.setdefault(f"{platform.os}-{platform.arch}", [])
            here += [name for name in family.backends if name not in here]

    # Markers cannot tell a C library, or foresee that an optional backend was left out. Where no
    # real wheel fits, installers take this empty one. uv may read it in place of the real ones,
    # so its metadata is theirs.
    roles: dict[str, Role] = {}
    for name, backend in plan.backends.items():
        content = metadata.backend_metadata(core, name, backend)
        roles[metadata.write_empty_wheel(out, core.companion(name), content)] = "placeholder"
    if requirements.has_selector(plan.offers):
        roles |= dict.fromkeys(selector.write(out, core, plan, shipped, scratch), "selector")
    roles |= dict.fromkeys(labels.write(out, core, plan, cores, scratch), "labelled")
    return Companions(roles)
