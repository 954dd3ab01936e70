"""The build step for one variant."""

import logging
import posixpath
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from wheelset.formats import wheels
from wheelset.formats.results.build import Built
from wheelset.planning.plan import PlatformPlan, Step, Variant
from wheelset.steps.building import attempts, options
from wheelset.steps.building.cibuildwheel import Cibuildwheel
from wheelset.steps.building.host_builder import HostBuilder
from wheelset.system import files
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
    return Inputs.of(workspace, platform, platform.variants[step.variant])


def execute(inputs: Inputs, context: Context) -> Built:
    recipe, name, out = inputs.recipe, context.step.name, context.out
    if recipe.variant.only_if_static and not _is_static(recipe, context.needs[0]):
        return Built(left_out="")
    built, read = build(inputs, context, out)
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
