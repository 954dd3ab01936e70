"""The host builder: one variant with this machine's compilers."""

import os
import platform as this_machine
import shlex
import sys
import sysconfig
from dataclasses import dataclass
from pathlib import Path

from wheelset.formats import binaries, wheels
from wheelset.formats.results.build import Built
from wheelset.planning.catalogue.platforms import machine
from wheelset.planning.plan import PlatformPlan
from wheelset.shipped.builder import prepare
from wheelset.steps.building import (
    attempts,
    backend,
    cross_compile,
    options,
    repair,
    rust,
    toolchain,
)
from wheelset.system import files, host, resources
from wheelset.system.environments import clean_variables
from wheelset.system.errors import BuildError, UsageError
from wheelset.workspace.context import Context
from wheelset.workspace.recipe import Recipe
from wheelset.workspace.work import Work

# Tools read settings from the files that these name.
_NAMES_FILES = ("PIP_", "UV_", "CMAKE_")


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

    def build(
        self, recipe: Recipe, context: Context, out: Path, sdist: Path | None
    ) -> attempts.Result:
        """Write the repaired wheel into `out`. Also returns the outside files that went into it."""
        try:
            tools = toolchain.find(recipe)
        except UsageError as error:
            if recipe.is_optional:
                return Built(left_out=str(error)), []
            raise
        project, work, reads = recipe.project, context.work, context.scratch / "reads"
        with backend.fresh(project, recipe.source, work, sdist) as builder:
            try:
                environment = build_environment(recipe, tools, builder.search_path, work, reads)
            except UnsupportedLevel as error:
                return Built(left_out=toolchain.unbuildable(recipe, str(error))), []
            environment = rust.with_shared_cache(recipe, work, environment)
            settings = options.settings(
                project, recipe.variant.options, str(builder.build_directory)
            )
            if recipe.platform.cross:
                settings = cross_compile.settings(project, recipe.platform, settings)
            wheel = builder.build("wheel", context.scratch, environment, settings)
            _require_native_code(wheel, BuildError if sdist else UsageError)
            named = (v for k, v in environment.items() if k.startswith(_NAMES_FILES))
            read = _noted(reads) + [v for v in named if v != _cuda_launcher(work)]
            if sdist is None:
                read += repair.repair(wheel, out, recipe, attempts.directory(work.shared))
            built = Built(
                wheels=list(files.listing(out)),
                toolchain=tools.versions() | builder.requirement_versions(),
                overridden=options.forced_switches(builder.output),
            )
        return built, [path for path in dict.fromkeys(read) if os.path.isabs(path)]


def build_environment(
    recipe: Recipe, tools: toolchain.Toolchain, search_path: str, work: Work, reads: Path | None
) -> dict[str, str]:
    """Write the compiler wrappers, and return the environment that uses them.

    Without `reads`, the build is in the project's own directory.
    """
    platform, wrappers = recipe.platform, work.own / "wrappers"
    inherited = clean_variables() | {"PATH": os.pathsep.join([*tools.directories, search_path])}
    added = options.additions(
        recipe,
        hidden=[work.shared, work.own] if reads else [],
        inputs=resources.BUILD_INPUTS,
        has_own_flags="CFLAGS" in inherited or "CXXFLAGS" in inherited,
    )
    environment = added.applied_to(_defaults(work, platform) | inherited | tools.environment)
    if platform.cross:
        environment |= cross_compile.variables(work.own, platform, environment)
    request = options.wrapper_request(
        recipe,
        inject=added.inject,
        directory=wrappers,
        private=work.shared if reads else recipe.source.root,
        reads=reads,
    )
    request["state"] = str(attempts.directory(work.shared if reads else work.own))
    if error := prepare.compilers(request, environment):
        raise UnsupportedLevel(error)
    return _through(wrappers / "bin", environment)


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


def _through(wrappers: Path, environment: dict[str, str]) -> dict[str, str]:
    """The environment in which every compiler is reached through its wrapper."""
    result = environment | {"PATH": os.pathsep.join([str(wrappers), environment["PATH"]])}
    for role in prepare.ROLES:
        setting = environment.get(role) or sysconfig.get_config_var(role) or ""
        named = prepare.named_compiler(setting) if sys.platform != "win32" else None
        if named and os.path.dirname(named) and (wrappers / Path(named).name).exists():
            words = shlex.split(setting)
            result[role] = shlex.join([Path(named).name, *words[words.index(named) + 1 :]])
    return result


def _noted(reads: Path) -> list[str]:
    return os.fsdecode(reads.read_bytes()).split("\0") if reads.exists() else []


def _require_native_code(wheel: Path, fault: type[Exception]) -> None:
    with wheels.open_wheel(wheel) as archive:
        for name in archive.namelist():
            with archive.open(name) as file:
                if binaries.format_of(file.read(binaries.HEAD_BYTES)):
                    return
    raise fault(f"{wheel.name} holds no native code; does the build install any?")
