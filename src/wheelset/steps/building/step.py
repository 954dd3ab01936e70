"""The build step for one variant."""

import logging
import posixpath
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec import structs

from wheelset.formats import wheels
from wheelset.formats.results.build import Built
from wheelset.planning.plan import PlatformPlan, Step, Variant
from wheelset.steps.building import any_python, attempts, options
from wheelset.steps.building.cibuildwheel import Cibuildwheel
from wheelset.steps.building.host_builder import HostBuilder
from wheelset.system import files
from wheelset.system.errors import GateError
from wheelset.workspace.context import Context, Unkeyed
from wheelset.workspace.recipe import Recipe
from wheelset.workspace.results import Finished
from wheelset.workspace.state import Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inputs:
    recipe: Recipe
    builder: HostBuilder | Cibuildwheel
    inherited: dict[str, str]
    """The environment variables that may steer the build."""
    check: Path | None
    size_limit: Unkeyed[int]
    shared: tuple[Path, Built, str] | None = None
    """The directory, result and identity of another Python's build, if that serves this one too."""

    @classmethod
    def of(cls, workspace: Workspace, platform: PlatformPlan, variant: Variant) -> "Inputs":
        project, recipe = workspace.project, Recipe.of(workspace, platform, variant)
        is_host = platform.builder == "host"
        return cls(
            recipe,
            HostBuilder.of(recipe) if is_host else Cibuildwheel.of(workspace, platform),
            options.relevant_environment(workspace.source),
            project.root / project.config.check if project.config.check else None,
            Unkeyed(project.config.size_limit),
        )


def inputs(workspace: Workspace, step: Step) -> Inputs:
    platform = workspace.plan.platforms[step.platform]
    own = Inputs.of(workspace, platform, platform.variants[step.variant])
    return replace(own, shared=_shared(workspace, step))


def _shared(workspace: Workspace, step: Step) -> tuple[Path, Built, str] | None:
    """The host builder runs each step for each Python in turn, so the first one's is current."""
    pythons = workspace.plan.scope.pythons
    if workspace.python is None or workspace.python == pythons[0]:
        return None
    results = replace(workspace, python=pythons[0]).results
    try:
        record = results.intact(step.name)
    except GateError:
        return None
    built = results.result(step.name, Built)
    if built.backend_files is None or record.source != workspace.source.build_digest:
        return None
    return results.path(step.name), built, record.identity


def execute(inputs: Inputs, context: Context) -> Built:
    recipe, name, out = inputs.recipe, context.step.name, context.out
    if recipe.variant.only_if_static and not _is_static(recipe, context.needs[0]):
        return Built(left_out="")
    if inputs.shared:
        directory, built, _ = inputs.shared
        files.copy(directory / built.wheels[0], out / built.wheels[0])
        return built
    cpu = next((each for each in context.needs if each.step.variant == recipe.variant.level), None)
    is_comparable = recipe.variant.backend and cpu and cpu.result(Built).wheels
    built, read = (
        _build_backend(inputs, context, cpu)
        if cpu and is_comparable
        else build(inputs, context, out)
    )
    context.work.watch(name, [*read, *_packed_settings(inputs, out)])
    if built.overridden:
        log.info("%s: overrode the project's %s", name, ", ".join(built.overridden))
    if recipe.variant == recipe.baseline:
        _foresee_size([out / wheel for wheel in built.wheels], inputs.size_limit.value)
    return built


def build(
    inputs: Inputs, context: Context, out: Path, sdist: Path | None = None
) -> attempts.Result:
    """Build a variant, as many times as that takes."""

    def once(recipe: Recipe) -> attempts.Result:
        return inputs.builder.build(recipe, context, files.empty_directory(out), sdist)

    return attempts.until_right(inputs.recipe, context.work, once)


def _build_backend(inputs: Inputs, context: Context, cpu: Finished) -> attempts.Result:
    """Build for the first Python, and for the others only if the backend's files depend on it."""
    recipe, out = inputs.recipe, context.out

    def for_pythons(identifiers: tuple[str, ...], directory: Path) -> attempts.Result:
        platform = structs.replace(recipe.platform, identifiers=identifiers)
        return build(replace(inputs, recipe=replace(recipe, platform=platform)), context, directory)

    built, read = for_pythons(recipe.platform.identifiers[:1], out)
    references = {wheels.abi(name): cpu.path / name for name in cpu.result(Built).wheels}
    for name in built.wheels:
        reference = references.pop(wheels.abi(name), None)
        own = reference and any_python.backend_files(out / name, reference, context.scratch)
        if own:
            return structs.replace(built, backend_files=own), read
    if built.wheels and references and (others := recipe.platform.identifiers[1:]):
        for name in for_pythons(others, context.scratch / "others")[0].wheels:
            (context.scratch / "others" / name).replace(out / name)
    return structs.replace(built, wheels=list(files.listing(out))), read


def _members(directory: Path) -> set[str]:
    names: set[str] = set()
    for wheel in directory.glob("*.whl"):
        with wheels.open_wheel(wheel) as archive:
            names.update(map(posixpath.basename, archive.namelist()))
    return names


def _is_static(recipe: Recipe, build: Finished) -> bool:
    """Whether a backend's build has the CPU code in the same library as its own."""
    names, glob = _members(build.path), recipe.preset.cpu_library or ""
    shared = (name for name in names if not name.endswith((".a", ".lib", ".h")))
    return bool(names) and not any(fnmatchcase(name, glob) for name in shared)


def _packed_settings(inputs: Inputs, out: Path) -> list[str]:
    """The config and the check are no input of a build, unless the project packs or reads them."""
    project, names = inputs.recipe.project, _members(out)
    paths = [project.root / "pyproject.toml"] if "pyproject.toml" in names else []
    if check := inputs.check:
        text = inputs.recipe.source.build_text
        if check.name in names or check.name in text or f"import {check.stem}" in text:
            paths.append(check)
    return list(map(str, paths))


def _foresee_size(built: list[Path], limit: int) -> None:
    """The core is at least the baseline, so this is known before the other builds."""
    for wheel in built:
        with wheels.open_wheel(wheel) as archive:
            distinct = {(m.CRC, m.file_size): m.compress_size for m in archive.infolist()}
        if (size := sum(distinct.values()) / 2**20) > limit:
            log.warning(
                "%s is about %.0f MiB before any variant is added, and `size-limit` is %g MiB; "
                "it cannot be published unless the index raises its limit",
                wheel.name,
                size,
                limit,
            )
