"""The host builder: one variant with this machine's compilers."""

import os
import platform as this_machine
import shlex
import sys
import sysconfig
from pathlib import Path

from wheelset.formats import binaries, wheels
from wheelset.formats.results.build import Built
from wheelset.planning.catalogue.platforms import machine
from wheelset.planning.plan import PlatformPlan, Variant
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
from wheelset.system.errors import UsageError
from wheelset.workspace.state import Workspace

# Tools read settings from the files that these name.
_NAMES_FILES = ("PIP_", "UV_", "CMAKE_")


class UnsupportedLevel(UsageError):
    """The compiler refuses a level's flags."""


def inputs(workspace: Workspace, platform: PlatformPlan, variant: Variant) -> object:
    try:
        return [toolchain.find(workspace, platform, variant).identity(), sys.version]
    except UsageError as error:
        return str(error)


def build(
    workspace: Workspace,
    platform: PlatformPlan,
    variant: Variant,
    step: str,
    out: Path,
    sdist: Path | None = None,
) -> tuple[Built, list[str]]:
    """Write the repaired wheel into `out`. Also returns the outside files that went into it."""
    try:
        tools = toolchain.find(workspace, platform, variant)
    except UsageError as error:
        if variant.backend and platform.backends[variant.backend].optional:
            return Built(left_out=str(error)), []
        raise
    project, scratch = workspace.project, workspace.scratch(step)
    reads = scratch / "reads"
    with backend.fresh(workspace, sdist) as builder:
        try:
            environment = build_environment(
                workspace, platform, variant, tools, builder.search_path, workspace.work, reads
            )
        except UnsupportedLevel as error:
            reason = toolchain.unbuildable(workspace, platform, variant.level, str(error))
            return Built(left_out=reason), []
        environment = rust.with_shared_cache(workspace, platform, environment)
        settings = options.settings(project, variant.options, str(builder.build_folder))
        if platform.cross:
            settings = cross_compile.settings(project, platform, settings)
        wheel = builder.build("wheel", scratch, environment, settings)
        _require_native_code(wheel)
        read = [*_noted(reads), *(v for k, v in environment.items() if k.startswith(_NAMES_FILES))]
        if sdist is None:
            read += repair.repair(
                wheel, out, project, platform, variant, attempts.directory(workspace)
            )
        built = Built(
            wheels=list(files.listing(out)),
            toolchain=tools.versions() | builder.requirement_versions(),
            overridden=options.forced_switches(builder.output),
        )
    return built, [path for path in dict.fromkeys(read) if os.path.isabs(path)]


def build_environment(
    workspace: Workspace,
    platform: PlatformPlan,
    variant: Variant,
    tools: toolchain.Toolchain,
    search_path: str,
    work: Path,
    reads: Path | None,
) -> dict[str, str]:
    """Write the compiler wrappers into `work`, and return the environment that uses them."""
    project, source, wrappers = workspace.project, workspace.source, work / "wrappers"
    inherited = clean_variables() | {"PATH": os.pathsep.join([*tools.folders, search_path])}
    added = options.additions(
        project,
        source,
        platform,
        variant,
        hidden=[work] if reads else [],
        inputs=resources.BUILD_INPUTS,
        has_own_flags="CFLAGS" in inherited or "CXXFLAGS" in inherited,
    )
    environment = added.applied_to(_defaults(workspace, platform) | inherited | tools.environment)
    if platform.cross:
        environment |= cross_compile.variables(work, platform, environment)
    request = options.wrapper_request(
        project,
        source,
        platform,
        variant,
        inject=added.inject,
        folder=wrappers,
        private=work if reads else source.root,
        reads=reads,
    )
    request["state"] = str(attempts.directory(workspace, work))
    if error := prepare.compilers(request, environment):
        raise UnsupportedLevel(error)
    return _through(wrappers / "bin", environment)


def _defaults(workspace: Workspace, platform: PlatformPlan) -> dict[str, str]:
    defaults = {
        "CMAKE_BUILD_PARALLEL_LEVEL": str(host.cores() + 1),  # Makefiles default to one job
        # ccache expands variables in its settings once, and has no way to quote a `$` in a path.
        "WHEELSET_WORK": str(workspace.work),
        "CCACHE_DIR": "${WHEELSET_WORK}/ccache",
    }
    if (ccache := host.which("ccache")) and sys.platform != "win32":
        defaults["CMAKE_CUDA_COMPILER_LAUNCHER"] = ccache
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


def _require_native_code(wheel: Path) -> None:
    with wheels.open_wheel(wheel) as archive:
        for name in archive.namelist():
            with archive.open(name) as file:
                if binaries.format_of(file.read(binaries.HEAD_BYTES)):
                    return
    raise UsageError(f"{wheel.name} holds no native code; does the build install any?")
