"""The companions step. It runs once for a release, after every platform's merge."""

from pathlib import Path

from wheelset.formats import manifest, metadata, requirements, wheels
from wheelset.formats.names import Distribution
from wheelset.formats.release_json import Role
from wheelset.formats.results.build import Merged
from wheelset.formats.results.companions import Companions
from wheelset.planning.plan import Step
from wheelset.steps.companions import labels, selector
from wheelset.system.errors import BuildError
from wheelset.workspace.state import Workspace


def inputs(workspace: Workspace, step: Step) -> object:
    return workspace.plan.platforms


def execute(workspace: Workspace, step: Step, out: Path) -> Companions:
    plan, scratch = workspace.plan, workspace.scratch(step.name)
    cores: dict[Path, list[str]] = {}
    shipped: dict[str, dict[str, manifest.Backend]] = {}
    needed: dict[str, dict[frozenset[str], list[str]]] = {}
    for merge in step.needs:
        platform, folder = plan.platforms[plan.steps[merge].platform], workspace.folder(merge)
        for family in workspace.result(merge, Merged).families:
            cores[folder / family.core] = list(family.backends)
            with wheels.open_wheel(folder / family.core) as archive:
                described = manifest.read(archive)
            here = shipped.setdefault(f"{platform.os}-{platform.arch}", {})
            here |= {backend.name: backend for backend in (described.backends if described else ())}
            for name, wheel in family.backends.items():
                own = metadata.read(folder / wheel)["requires_dist"][1:]  # the first is the core
                needed.setdefault(name, {})[frozenset(own)] = own
    if not cores:
        return Companions({})
    fields = metadata.read(next(iter(cores)))
    core = Distribution(fields["name"], next(iter(cores)).name.split("-")[1])

    # PEP 508 markers cannot distinguish glibc from musl, or foresee that an optional backend was
    # left out. Where no real wheel fits, installers take this empty one. uv may read it in place of
    # the real ones, so its dependencies are theirs.
    roles: dict[str, Role] = {}
    for name, backend in plan.backends.items():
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
    if requirements.has_selector(plan.offers):
        backends = {machine: list(each.values()) for machine, each in shipped.items()}
        written = selector.write(out, core, fields, plan.offers, backends, scratch)
        roles |= dict.fromkeys(written, "selector")
    roles |= dict.fromkeys(labels.write(out, core, plan, cores, scratch), "labelled")
    return Companions(roles)
