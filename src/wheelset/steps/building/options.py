"""A variant's options in the form that build backends take: an environment and PEP 517 settings."""

import os
import re
import shlex
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePath

from wheelset.formats import wheels
from wheelset.planning import build_backends
from wheelset.planning.catalogue.presets import PresetPlatform
from wheelset.planning.config import BuildOptions
from wheelset.shipped.builder import prepare
from wheelset.steps.building import baseline_sources, hard_coded, rust
from wheelset.system import files
from wheelset.system.environments import without_noise
from wheelset.workspace.recipe import Buildable, Recipe
from wheelset.workspace.source import Source

Settings = dict[str, str | list[str]]

SWITCHES_SCRIPT = "switches.cmake"
# The private copy may be very new, but nothing edits it during a build.
_CCACHE = {"CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime"}
_PYTHON_FLAGS = "-O3 -DNDEBUG -fwrapv"
# These steer wheelset and the Python that runs it. A build has its own.
_NOT_FOR_BUILDS = re.compile(r"WHEELSET_\w+|PYTHON(PATH|UNBUFFERED|DONTWRITEBYTECODE)")


@dataclass(frozen=True)
class Additions:
    """How a build's environment differs from the one that it inherits."""

    assigned: dict[str, str] = field(default_factory=dict)
    defaults: dict[str, str] = field(default_factory=dict)
    """For variables that are not set."""
    before: dict[str, str] = field(default_factory=dict)
    after: dict[str, str] = field(default_factory=dict)
    """Words to put around a variable's value."""
    inject: list[str] = field(default_factory=list)
    """Flags that the compiler wrapper adds, because the environment cannot carry them."""

    def applied_to(self, inherited: Mapping[str, str]) -> dict[str, str]:
        result = {**self.defaults, **inherited, **self.assigned}
        for name in self.before | self.after:
            own = result.get(name, "")
            before = "" if re.search(r"(^|\s)-O", own) else self.before.get(name, "")
            result[name] = " ".join(filter(None, [before, own, self.after.get(name)]))
        return result


def additions(
    recipe: Recipe,
    *,
    hidden: list[PurePath],
    inputs: PurePath,
    has_own_flags: bool,
) -> Additions:
    """The paths in `hidden` must not reach the binaries. `inputs` has our CMake files.

    `has_own_flags` says that the inherited environment sets CFLAGS, or hides the compiler from us.
    """
    project, source, platform = recipe.project, recipe.source, recipe.platform
    options, preset = recipe.variant.options, recipe.preset
    backend = build_backends.of(project.build_backend)
    result = Additions(
        assigned={"SOURCE_DATE_EPOCH": str(wheels.source_date()), "PYTHONHASHSEED": "0"},
        defaults=_CCACHE | preset.platforms.get(platform.name, PresetPlatform()).environment,
    )
    flags = list(options.flags)
    if platform.compiler == "msvc":
        # Without /Brepro each file holds the time, so no two builds would have one in common.
        result.after.update(CL=subprocess.list2cmdline([*flags, "/Brepro"]), _LINK_="/Brepro")
    else:
        flags += [f"-ffile-prefix-map={directory}=." for directory in hidden]
        is_set = has_own_flags or not {"CFLAGS", "CXXFLAGS"}.isdisjoint(options.environment)
        if backend.adds_cflags or is_set or platform.cross or _reads_cflags(source):
            for name in ("CFLAGS", "CXXFLAGS"):
                result.after[name] = shlex.join(flags)
                # setuptools takes these in place of Python's own flags, and would not optimise.
                if not backend.adds_cflags and _uses_setuptools(project, source):
                    result.before[name] = _PYTHON_FLAGS
            result.after["FFLAGS"] = shlex.join(f for f in flags if f.startswith(("-m", "-ffp")))
        else:  # CFLAGS would displace the defaults of setuptools, make and configure
            result.inject.extend(flags)
    if options.defines and backend.defines == "cmake":
        defines = _defines(options, "ON", "OFF")
        if preset.cmake_project:
            script = (inputs / SWITCHES_SCRIPT).as_posix()
            steered = [d[2:] for d in defines if d.endswith(("=ON", "=OFF"))]
            prefix = f"{preset.cmake_project.upper()}_"
            result.assigned["WHEELSET_DEFINES"] = ";".join(
                d for d in steered if d.startswith(prefix)
            )
            defines.append(f"-DCMAKE_PROJECT_{preset.cmake_project}_INCLUDE={script}")
        result.after["CMAKE_ARGS"] = shlex.join(defines)
    if rust.is_used(source):
        result.assigned.update(rust.variables(platform))
        result.after.update(rust.unwrapped_flags(recipe))
    result.assigned.update(options.environment)
    return result


def wrapper_request(
    recipe: Recipe,
    *,
    inject: list[str],
    directory: PurePath,
    private: PurePath,
    reads: PurePath | None,
) -> prepare.Request:
    catalogue, source = recipe.catalogue, recipe.source
    platform, variant = recipe.platform, recipe.variant
    flags = list(catalogue.levels[variant.level].flags_for(platform.compiler) or ())
    # GCC 10, in manylinux2014, has every feature of these levels and none of their names.
    features = [f"-m{name}" for name in catalogue.level_features(variant.level)]
    is_named = any(flag.startswith("-march=x86-64-v") for flag in flags)
    baseline = catalogue.levels[recipe.baseline.level]
    return {
        "directory": str(directory),
        "private": str(private),
        "flags": flags,
        "spelt_out": ["-march=x86-64", *features] if is_named else [],
        "baseline": list(baseline.flags_for(platform.compiler) or ()),
        "variant": list(variant.options.flags),
        "baseline_sources": baseline_sources.request(recipe),
        "inject": inject,
        # A cross build also compiles tools for this machine, which must not get the flags.
        "enforce": not platform.cross,
        "tests_cpu": hard_coded.tests_cpu(source),
        "rust": rust.request(recipe),
        "state": None,
        # Build files and backends can generate headers.
        "listing": files.digest(ascii([source.paths, source.build_text, variant.backend]))[:16],
        "reads": str(reads) if reads else None,
    }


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
        result["setup-args"] = _defines(options, "true", "false") + (
            [own] if isinstance(own, str) else own
        )
    return result


def relevant_environment(source: Source) -> dict[str, str]:
    """The user's environment, less what is known to be noise. Any script may read any variable."""
    named = set(re.findall(r"""["'{$]([A-Z_]{5,})\b""", source.build_text)) - {"OLDPWD", "SHLVL"}
    found = {name: os.environ[name] for name in named & os.environ.keys()}
    found |= {k: v for k, v in without_noise().items() if not _NOT_FOR_BUILDS.fullmatch(k)}
    return {ascii(name): ascii(value) for name, value in sorted(found.items())}


def forced_switches(output: str) -> list[str]:
    """What `SWITCHES_SCRIPT` had to take back, by a build's output."""
    return list(dict.fromkeys(re.findall(r"-- wheelset: forced: (\S+)", output)))


def _reads_cflags(source: Source) -> bool:
    scripts = (".py", ".sh", "pyproject.toml")
    return any(
        "CFLAGS" in text for path, text in source.build_files.items() if path.endswith(scripts)
    )


def _uses_setuptools(project: Buildable, source: Source) -> bool:
    scripts = [text for path, text in source.build_files.items() if path.endswith(".py")]
    named = " ".join([project.build_backend, *project.build_requires, *scripts])
    return bool(re.search("setuptools|distutils|cffi|mypyc", named))


def _defines(options: BuildOptions, on: str, off: str) -> list[str]:
    return [
        f"-D{name}={(on if value else off) if isinstance(value, bool) else value}"
        for name, value in options.defines.items()
    ]
