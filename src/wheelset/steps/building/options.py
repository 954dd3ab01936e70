"""A variant's options in the form that build backends take: variables and PEP 517 settings."""

import os
import re
import shlex
from collections.abc import Mapping

from wheelset.formats import wheels
from wheelset.planning.catalogue.cpu import Compiler
from wheelset.planning.config import BuildOptions
from wheelset.planning.project import Project
from wheelset.workspace.source import Source, is_build_file

Settings = dict[str, str | list[str]]

_TOOL_VARIABLE = re.compile(
    r"CC|CXX|FC|AR|LD|CPP|CL|_CL_|LIB|INCLUDE|CUDA\w*|SOURCE_DATE_EPOCH|\w*(FLAGS|_PATH|_ROOT)"
    r"|CPATH|\w+_TARGET|(CMAKE|SKBUILD|MESON|SETUPTOOLS|AUDITWHEEL|CARGO|HIP|ROCM|VULKAN|CIBW)_\w+"
)
_SHELL_VARIABLES = {"_", "PWD", "OLDPWD", "SHLVL", "PATH"}


def variables(
    project: Project, options: BuildOptions, compiler: Compiler, inherited: Mapping[str, str]
) -> dict[str, str]:
    """What to set for a build. Flags and defines are added to those that are `inherited`."""
    result = {"SOURCE_DATE_EPOCH": str(wheels.source_date()), **options.environment}

    def extend(name: str, words: list[str], default: str = "") -> None:
        earlier = result.get(name, inherited.get(name, default))
        result[name] = f"{earlier} {shlex.join(words)}".strip()

    if compiler == "msvc":
        extend("CL", list(options.flags))
    else:
        # setuptools uses these variables in place of Python's own flags, and would not optimise.
        optimise = "-O3 -DNDEBUG -fwrapv" if project.build_backend.startswith("setuptools") else ""
        for name in ("CFLAGS", "CXXFLAGS"):
            extend(name, list(options.flags), optimise)
        extend("FFLAGS", [flag for flag in options.flags if flag.startswith("-m")])
    if options.defines and not is_meson(project):
        extend("CMAKE_ARGS", _defines(options, "ON", "OFF"))
    return result


def settings(project: Project, options: BuildOptions, build_folder: str | None = None) -> Settings:
    """`build_folder` replaces a backend's random one, which would defeat the compiler cache."""
    result: Settings = {}
    if build_folder and (
        is_meson(project) or project.build_backend.startswith("scikit_build_core")
    ):
        result["build-dir"] = build_folder
    for key, value in options.config_settings.items():
        result[key] = value if isinstance(value, str) else list(value)
    if options.defines and is_meson(project):
        own = result.get("setup-args", [])
        result["setup-args"] = _defines(options, "true", "false") + (
            [own] if isinstance(own, str) else own
        )
    return result


def relevant_variables(source: Source) -> dict[str, str]:
    """The user's variables that may change a build: the tools' own, and any the project names."""
    named = set()
    for path in (source.root / p for p in filter(is_build_file, source.paths)):
        if path.is_file():
            named.update(re.findall(r"\w+", path.read_text(errors="replace")))
    named -= _SHELL_VARIABLES
    return {
        k: v for k, v in sorted(os.environ.items()) if k in named or _TOOL_VARIABLE.fullmatch(k)
    }


def is_meson(project: Project) -> bool:
    return project.build_backend == "mesonpy"


def _defines(options: BuildOptions, on: str, off: str) -> list[str]:
    return [
        f"-D{name}={(on if value else off) if isinstance(value, bool) else value}"
        for name, value in options.defines.items()
    ]
