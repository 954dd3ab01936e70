"""A variant's options in the form that build backends take: an environment and PEP 517 settings."""

import re
import shlex
import subprocess
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import NamedTuple

from wheelset.formats import wheels
from wheelset.formats.results.build import Built
from wheelset.planning import build_backends
from wheelset.planning.catalogue.presets import PresetPlatform
from wheelset.planning.config import BuildOptions
from wheelset.shipped.builder import prepare
from wheelset.steps.building import rust
from wheelset.system.environments import build_variables
from wheelset.workspace.recipe import Buildable, Recipe

Settings = dict[str, str | list[str]]

SWITCHES_SCRIPT = "switches.cmake"
# The private copy may be very new, but nothing edits it during a build. With its inode cache,
# ccache would not open the headers that it has seen.
_CCACHE = {"CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime", "CCACHE_NOINODECACHE": "1"}


class Outcome(NamedTuple):
    """What a builder hands to the build step."""

    built: Built
    output: str = ""
    read: list[str] | None = None
    """The files from outside the source that the build read; None if they are not known."""
    read_in_source: Collection[Path] | None = None

    def may_have_read(self, path: Path) -> bool:
        return self.read_in_source is None or path in self.read_in_source


@dataclass(frozen=True)
class Additions:
    """How a build's environment differs from the one that it inherits."""

    assigned: dict[str, str] = field(default_factory=dict)
    defaults: dict[str, str] = field(default_factory=dict)
    """For variables that are not set."""
    after: dict[str, str] = field(default_factory=dict)
    """Words to put after a variable's value."""

    def applied_to(self, inherited: Mapping[str, str]) -> dict[str, str]:
        result = {**self.defaults, **inherited, **self.assigned}
        for name, words in self.after.items():
            result[name] = " ".join(filter(None, [result.get(name), words]))
        return result


def additions(recipe: Recipe, *, inputs: PurePath, wrappers: PurePath) -> Additions:
    """`inputs` has our CMake files, and `wrappers` the compiler wrappers, which add the flags."""
    project, platform = recipe.project, recipe.platform
    options, preset = recipe.variant.options, recipe.preset
    result = Additions(
        assigned={"PYTHONHASHSEED": "0"},
        defaults=_CCACHE | preset.platforms.get(platform.name, PresetPlatform()).environment,
    )
    # Some builds, such as ggml's, take this variable as a request to leave `native` out.
    if not recipe.is_ordinary:
        result.assigned["SOURCE_DATE_EPOCH"] = str(wheels.source_date())
    if platform.os == "macos":
        result.assigned["ZERO_AR_DATE"] = "1"  # ld would record the time of each object file
    if platform.compiler == "msvc":
        # MSVC has no wrapper. Without /Brepro each file holds the time of its build.
        flags = subprocess.list2cmdline([*options.flags, "/Brepro"])
        result.after.update(CL=flags, _LINK_="/Brepro")
    else:
        launcher = str(wrappers / prepare.LAUNCHER).replace(";", r"\;")  # as a CMake list
        for name in ("C_COMPILER", "CXX_COMPILER", "Fortran_COMPILER", "C_LINKER", "CXX_LINKER"):
            result.defaults[f"CMAKE_{name}_LAUNCHER"] = launcher
    if options.defines and build_backends.of(project.build_backend).defines == "cmake":
        defines = as_arguments(options, "ON", "OFF")
        if preset.cmake_project and not recipe.is_ordinary:
            script = (inputs / SWITCHES_SCRIPT).as_posix()
            steered = [d[2:] for d in defines if d.endswith(("=ON", "=OFF"))]
            prefix = f"{preset.cmake_project.upper()}_"
            result.assigned["WHEELSET_DEFINES"] = ";".join(
                d for d in steered if d.startswith(prefix)
            )
            defines.append(f"-DCMAKE_PROJECT_{preset.cmake_project}_INCLUDE={script}")
        result.after["CMAKE_ARGS"] = shlex.join(defines)
    if rust.is_used(recipe.source):
        result.assigned.update(rust.variables(platform))
        result.defaults.update(rust.explicit_target(recipe))
        result.after.update(rust.unwrapped_flags(recipe))
    result.assigned.update(options.environment)
    return result


def settings(
    project: Buildable, options: BuildOptions, build_directory: str | None = None
) -> Settings:
    backend, result = build_backends.of(project.build_backend), Settings()
    if build_directory and backend.build_directory:
        result[backend.build_directory] = build_directory
    for key, value in options.config_settings.items():
        result[key] = value if isinstance(value, str) else list(value)
    if options.defines and backend.defines == "meson":
        own = result.get("setup-args", [])
        result["setup-args"] = as_arguments(options, "true", "false") + (
            [own] if isinstance(own, str) else own
        )
    return result


def relevant_environment() -> dict[str, str]:
    """What a build inherits, for a cache key. Any script may read any variable."""
    return {ascii(name): ascii(value) for name, value in sorted(build_variables().items())}


def forced_switches(output: str) -> list[str]:
    """What `SWITCHES_SCRIPT` had to take back, by a build's output."""
    return list(dict.fromkeys(re.findall(r"-- wheelset: forced: (\S+)", output)))


def as_arguments(options: BuildOptions, on: str, off: str) -> list[str]:
    return [
        f"-D{name}={(on if value else off) if isinstance(value, bool) else value}"
        for name, value in options.defines.items()
    ]
