"""The build step for one variant."""

import os
import sys
from pathlib import Path

from msgspec.structs import replace

from wheelset.formats import binaries, wheels
from wheelset.formats.results.build import Built
from wheelset.planning.plan import PlatformPlan, Step, Variant
from wheelset.steps.building import backend, cache, cibuildwheel, options, runpaths, toolchain
from wheelset.steps.building import cross_compile as cross
from wheelset.steps.building.repair import repair
from wheelset.steps.building.toolchain import Toolchain
from wheelset.system import files
from wheelset.system.errors import UsageError
from wheelset.workspace.state import Workspace


def inputs(workspace: Workspace, step: Step) -> object:
    platform = workspace.plan.platforms[step.platform]
    if platform.builder == "cibuildwheel":
        return cibuildwheel.inputs(workspace, step)
    variant = platform.variants[step.variant]
    tools = _toolchain(workspace, platform, variant)
    return [
        workspace.source.digest,
        variant,
        platform.builder,
        platform.backends.get(variant.backend or ""),
        tools.identity() if isinstance(tools, Toolchain) else tools,
        options.relevant_variables(workspace.source),
        sys.version,
    ]


def execute(workspace: Workspace, step: Step, out: Path) -> Built:
    platform = workspace.plan.platforms[step.platform]
    if platform.builder == "cibuildwheel":
        return cibuildwheel.execute(workspace, step, out)
    variant = platform.variants[step.variant]
    tools = _toolchain(workspace, platform, variant)
    if isinstance(tools, str):
        return Built(left_out=tools)
    entries = workspace.project.catalogue
    if refusal := tools.refusal(entries.levels[variant.level].flags[platform.compiler]):
        return Built(left_out=toolchain.unbuildable(workspace, platform, variant.level, refusal))
    versions = _build(workspace, step, tools, out)
    return Built(wheels=list(files.listing(out)), toolchain=tools.versions() | versions)


def _toolchain(workspace: Workspace, platform: PlatformPlan, variant: Variant) -> Toolchain | str:
    """The variant's toolchain, or the reason to leave the variant out."""
    try:
        return toolchain.find(workspace, platform, variant)
    except UsageError as error:
        if variant.backend and platform.backends[variant.backend].optional:
            return str(error)
        raise


def _build(workspace: Workspace, step: Step, tools: Toolchain, out: Path) -> dict[str, str]:
    project, scratch = workspace.project, workspace.scratch(step.name)
    platform = workspace.plan.platforms[step.platform]
    variant = platform.variants[step.variant]
    chosen = variant.options
    if platform.compiler == "gnu":  # no trace of this folder may reach the binaries
        chosen = replace(chosen, flags=(*chosen.flags, f"-ffile-prefix-map={workspace.work}=."))
    with backend.fresh(workspace) as builder:
        variables = cache.variables(workspace.work, tools, builder.search_path)
        variables |= options.variables(project, chosen, platform.compiler, os.environ)
        settings = options.settings(project, chosen, str(builder.build_folder))
        if platform.cross:
            variables |= cross.variables(workspace.work, platform, variables)
            settings = cross.settings(project, platform, settings)
        wheel = builder.build("wheel", scratch, variables, settings)
        versions = builder.requirement_versions()
        paths = wheels.unpack(wheel, scratch / "unpacked")
        found = {name: binary for name, path in paths.items() if (binary := binaries.read(path))}
        if not found:
            raise UsageError(f"{wheel.name} holds no native code; does the build install any?")
        mended = runpaths.mend(paths, found, workspace.work)
        if mended.changed:
            wheels.pack(wheel, paths)
        if mended.folders:
            variant = _with_variable(
                variant, "AUDITWHEEL_LD_LIBRARY_PATH", ":".join(mended.folders)
            )
        repair(wheel, out, platform, variant)
    return versions


def _with_variable(variant: Variant, name: str, value: str) -> Variant:
    environment = variant.options.environment | {name: value}
    return replace(variant, options=replace(variant.options, environment=environment))
