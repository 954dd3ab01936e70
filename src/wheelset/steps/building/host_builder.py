"""The host builder: one variant with this machine's compilers."""

import os
import platform as this_machine
import shlex
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path, PurePath

from wheelset.formats.results.build import Built
from wheelset.planning.catalogue.platforms import machine
from wheelset.planning.plan import PlatformPlan
from wheelset.shipped.builder import nvcc, prepare
from wheelset.steps.building import (
    backend,
    contents,
    cross_compile,
    notes,
    options,
    repair,
    rust,
    toolchain,
    wrappers,
)
from wheelset.steps.building.options import Outcome
from wheelset.system import files, host, resources
from wheelset.system.environments import build_variables
from wheelset.system.errors import UsageError
from wheelset.workspace import msvc, toolkits
from wheelset.workspace.context import Context
from wheelset.workspace.recipe import Recipe
from wheelset.workspace.work import Work


class UnsupportedLevel(UsageError):
    """The compiler refuses a level's flags."""


@dataclass(frozen=True)
class HostBuilder:
    toolchain: str
    """Changes when a compiler does, or says why there is none."""
    python: str = sys.version

    @classmethod
    def of(cls, recipe: Recipe) -> "HostBuilder":
        try:
            return cls(toolchain.find(recipe).identity())
        except UsageError as error:
            return cls(str(error))

    def build(self, recipe: Recipe, context: Context, out: Path, sdist: Path | None) -> Outcome:
        """Write the repaired wheel into `out`."""
        try:
            tools = toolchain.find(recipe)
        except UsageError as error:
            if recipe.is_optional:
                return Outcome(Built(left_out=str(error)))
            raise
        project, work = recipe.project, context.work
        with backend.fresh(project, recipe.source, work, sdist, recipe.pins) as builder:
            try:
                environment = build_environment(recipe, tools, builder.search_path, work)
            except UnsupportedLevel as error:
                return Outcome(Built(left_out=toolchain.unbuildable(recipe, str(error))), read=[])
            environment = rust.with_shared_cache(recipe, work, environment)
            settings = options.settings(
                project, recipe.variant.options, str(builder.build_directory)
            )
            if recipe.platform.cross:
                settings = cross_compile.settings(project, recipe.platform, settings)
            wheel = builder.build(
                "wheel", context.scratch, environment, settings, not recipe.is_ordinary
            )
            read, read_in_source = builder.read()
            if sdist is None and contents.has_native_code(wheel):
                state = notes.directory(work.shared)
                bundled = repair.repair(wheel, out, recipe, state, builder.environment.root)
                read = None if read is None else read + bundled
            else:
                wheel.rename(out / wheel.name)
            built = Built(
                wheels=list(files.listing(out)),
                toolchain=tools.versions() | builder.requirement_versions(),
                overridden=options.forced_switches(builder.output),
            )
        return Outcome(built, builder.output, read, read_in_source)


def build_environment(
    recipe: Recipe, tools: toolchain.Toolchain, search_path: str, work: Work, in_place: bool = False
) -> dict[str, str]:
    """Write the compiler wrappers, and return the environment that uses them."""
    platform, directory = recipe.platform, work.own / "wrappers"
    inherited = build_variables() | {"PATH": os.pathsep.join([*tools.directories, search_path])}
    inherited = toolkits.without_others(recipe, inherited, work)
    added = options.additions(recipe, inputs=resources.BUILD_INPUTS, wrappers=directory / "bin")
    environment = added.applied_to(_defaults(work, platform) | inherited | tools.environment)
    if platform.uses_ninja:
        environment = msvc.with_ninja(platform.arch, environment)
    if platform.cross:
        environment |= cross_compile.variables(work.own, platform, environment)
    source = recipe.source.root if in_place else Path(recipe.source.root_in(work.source_copy))
    homes: list[PurePath] = [] if in_place else [*dict.fromkeys([work.shared, work.own])]
    request = wrappers.request(recipe, directory=directory, source=source.resolve(), homes=homes)
    shared = notes.directory(work.own if in_place else work.shared)
    cuda_compiler = Path(tools.environment["CUDACXX"]) if "CUDACXX" in tools.environment else None
    if error := prepare.compilers(request, environment, str(shared), cuda_compiler):
        raise UnsupportedLevel(error)
    if (toolkit := directory / nvcc.TOOLKIT).exists():
        environment |= dict.fromkeys(nvcc.VARIABLES, str(toolkit))
        environment["PATH"] = os.pathsep.join([str(toolkit / "bin"), environment["PATH"]])
    return _through(directory / "bin", environment)


def _defaults(work: Work, platform: PlatformPlan) -> dict[str, str]:
    defaults = {
        "CMAKE_BUILD_PARALLEL_LEVEL": str(host.cores() + 1),  # Makefiles default to one job
        # ccache expands variables in its settings once, and has no way to quote a `$` in a path.
        "WHEELSET_WORK": str(work.shared),
        "CCACHE_DIR": "${WHEELSET_WORK}/ccache",
    }
    if sys.platform != "win32":
        defaults["CMAKE_CUDA_COMPILER_LAUNCHER"] = _cuda_launcher(work)
    if platform.os == "macos" and not platform.cross:
        # A universal2 Python would build for both architectures, with the flags of one.
        arch = machine(platform.os, platform.arch)
        target = sysconfig.get_config_var("MACOSX_DEPLOYMENT_TARGET") or this_machine.mac_ver()[0]
        target = "11.0" if arch == "arm64" and str(target).startswith("10.") else target
        defaults |= {
            "ARCHFLAGS": f"-arch {arch}",
            "_PYTHON_HOST_PLATFORM": f"macosx-{target}-{arch}",
        }
    return defaults


def _cuda_launcher(work: Work) -> str:
    """As a CMake list of one word."""
    return str(work.own / "wrappers" / "bin" / prepare.CUDA_LAUNCHER).replace(";", r"\;")


def _through(directory: Path, environment: dict[str, str]) -> dict[str, str]:
    """The environment in which every compiler is reached through its wrapper in `directory`."""
    result = environment | {"PATH": os.pathsep.join([str(directory), environment["PATH"]])}
    for role in prepare.ROLES if sys.platform != "win32" else ():
        setting = environment.get(role) or sysconfig.get_config_var(role) or ""
        named, *arguments = prepare.command_of(role, {role: setting}) or [""]
        if os.path.dirname(named) and (directory / Path(named).name).exists():
            result[role] = shlex.join([Path(named).name, *arguments])
    return result
