"""The build step for one variant."""

import logging
import posixpath
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Protocol

from wheelset.formats import wheels
from wheelset.formats.results.build import Built
from wheelset.planning.plan import PlatformPlan, Step, Variant
from wheelset.steps.building import attempts, cibuildwheel, host_builder, options
from wheelset.system import files
from wheelset.workspace.state import Workspace

log = logging.getLogger(__name__)


class Builder(Protocol):
    """What `host_builder` and `cibuildwheel` provide."""

    def inputs(self, workspace: Workspace, platform: PlatformPlan, variant: Variant) -> object: ...

    def build(
        self,
        workspace: Workspace,
        platform: PlatformPlan,
        variant: Variant,
        step: str,
        out: Path,
        sdist: Path | None = None,
    ) -> tuple[Built, list[str]]: ...


BUILDERS: dict[str, Builder] = {"host": host_builder, "cibuildwheel": cibuildwheel}


def inputs(workspace: Workspace, step: Step) -> object:
    platform = workspace.plan.platforms[step.platform]
    return [
        workspace.source.build_digest,
        variant_inputs(workspace, platform, platform.variants[step.variant]),
    ]


def variant_inputs(workspace: Workspace, platform: PlatformPlan, variant: Variant) -> object:
    """All that a build depends on, but for the source."""
    return [
        variant,
        platform.builder,
        platform.backends[variant.backend] if variant.backend else None,
        workspace.project.preset,
        workspace.project.catalogue.runtimes,
        options.relevant_environment(workspace.source),
        BUILDERS[platform.builder].inputs(workspace, platform, variant),
    ]


def execute(workspace: Workspace, step: Step, out: Path) -> Built:
    platform = workspace.plan.platforms[step.platform]
    variant = platform.variants[step.variant]
    if variant.only_if_static and not _is_static(workspace, step.needs[0]):
        return Built(left_out="")
    built, read = build(workspace, platform, variant, step.name, out)
    workspace.watch(step.name, [*read, *_packed_settings(workspace, out)])
    if built.overridden:
        log.info("%s: overrode the project's %s", step.name, ", ".join(built.overridden))
    if variant.name == next(iter(platform.variants)):
        _foresee_size(workspace, [out / name for name in built.wheels])
    return built


def build(
    workspace: Workspace,
    platform: PlatformPlan,
    variant: Variant,
    step: str,
    out: Path,
    sdist: Path | None = None,
) -> tuple[Built, list[str]]:
    """Build a variant with the platform's builder, as many times as that takes."""

    def once(which: Variant) -> tuple[Built, list[str]]:
        return BUILDERS[platform.builder].build(
            workspace, platform, which, step, files.empty_folder(out), sdist
        )

    return attempts.until_right(workspace, platform, variant, once)


def _members(folder: Path) -> set[str]:
    names: set[str] = set()
    for wheel in folder.glob("*.whl"):
        with wheels.open_wheel(wheel) as archive:
            names.update(map(posixpath.basename, archive.namelist()))
    return names


def _is_static(workspace: Workspace, build: str) -> bool:
    """Whether a backend's build has the CPU code in the same library as its own."""
    names, glob = _members(workspace.folder(build)), workspace.project.preset.cpu_library or ""
    shared = (name for name in names if not name.endswith((".a", ".lib", ".h")))
    return bool(names) and not any(fnmatchcase(name, glob) for name in shared)


def _packed_settings(workspace: Workspace, out: Path) -> list[str]:
    """The config and the check are no input of a build, unless the project packs or reads them."""
    project, names = workspace.project, _members(out)
    paths = [project.root / "pyproject.toml"] if "pyproject.toml" in names else []
    if check := project.config.check and project.root / project.config.check:
        text = workspace.source.build_text
        if check.name in names or check.name in text or f"import {check.stem}" in text:
            paths.append(check)
    return list(map(str, paths))


def _foresee_size(workspace: Workspace, built: list[Path]) -> None:
    """The core is at least the baseline, so this is known before the other builds."""
    limit = workspace.project.config.size_limit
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
