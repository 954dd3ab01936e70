"""The GPU toolkit that a backend's build needs: finding it, or fetching it."""

import logging
import os
import re
import shutil
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from wheelset.planning.catalogue.toolkits import Component, Runtime, Toolkit
from wheelset.planning.plan import PlatformPlan, Variant
from wheelset.shipped.builder import toolkits
from wheelset.system import conda, files, host
from wheelset.workspace.recipe import Recipe
from wheelset.workspace.work import Work

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Need:
    """A toolkit, with the libraries and components of it that the project uses."""

    name: str
    entry: Toolkit
    libraries: dict[str, Runtime | Component]
    platform: PlatformPlan

    @property
    def wanted(self) -> toolkits.Wanted:
        return {
            "name": self.name,
            "program": self.entry.program,
            "header": self.entry.header,
            "macro": self.entry.macro,
            "versions": self.entry.versions,
            "roots": list(self.entry.roots),
            "libraries": {name: each.header for name, each in self.libraries.items()},
        }

    @property
    def can_be_fetched(self) -> bool:
        return bool(self.entry.conda) and not self.platform.musl and self.platform.os != "macos"

    @property
    def fetched(self) -> Path | None:
        """wheelset's own copy, if it has all that is needed."""
        for prefix in sorted(directory(self.platform).glob(f"{self._stem}-*")):
            root = prefix / "Library" if self.platform.os == "windows" else prefix
            if set(self.libraries) <= set(prefix.name.removeprefix(self._stem).split("-")):
                return root
        return None

    def find(self, environment: dict[str, str]) -> toolkits.Found:
        """An installation on this machine. Raises LookupError with the reason if none will do."""
        return toolkits.find(self.wanted, environment, self.fetched)

    def fetch(self) -> None:
        specs, apart = self._packages, list[str]()
        for each in self.libraries.values():
            if each.conda:
                (apart if isinstance(each, Component) else specs).append(each.conda)
        log.info("fetching %s from conda-forge: %s", self.name, ", ".join([*specs, *apart]))
        prefix = directory(self.platform) / "-".join([self._stem, "with", *self.libraries])
        subdir = conda.subdir(self.platform.os, self.platform.arch)
        conda.fetch(subdir, specs, prefix, self.entry.conda_only, apart)
        add_nvidias_layout(prefix)

    def environment(self, root: str, program: str) -> dict[str, str]:
        filled = self.entry.environment.items()
        return {name: value.format(root=root, program=program) for name, value in filled}

    @property
    def _stem(self) -> str:
        return f"{self.name}-{files.digest(self.entry.conda)[:8]}"

    @property
    def _packages(self) -> list[str]:
        return [*self.entry.conda, *(self.entry.conda_linux if self.platform.os == "linux" else ())]


def add_nvidias_layout(prefix: Path) -> None:
    """nvcc and build scripts look there, unless conda's activation scripts say otherwise."""
    for target in prefix.glob("targets/*"):
        for name, source in (("include", "include"), ("lib64", "lib")):
            if not (prefix / name).exists():
                (prefix / name).symlink_to(target.relative_to(prefix) / source)
    for headers in prefix.glob("Library/include/targets/*"):  # on Windows
        shutil.copytree(headers, prefix / "Library/include", dirs_exist_ok=True)
        for library in prefix.glob("Library/lib/*.lib"):
            files.copy(library, library.parent / headers.name / library.name)


def directory(platform: PlatformPlan) -> Path:
    """Where fetched tools are. Both builders use them; cibuildwheel's containers mount it."""
    return host.tools_directory() / "portable" / f"{platform.os}-{platform.arch}"


def needed(recipe: Recipe) -> Need | None:
    backend = recipe.backend
    if backend is None or backend.toolkit is None:
        return None
    catalogue, text = recipe.catalogue, recipe.source.build_text
    entry = catalogue.toolkits[backend.toolkit]
    if entry.program not in backend.tools and not (
        entry.named_by and re.search(entry.named_by, text)
    ):
        return None
    defines = recipe.variant.options.defines
    switched_off = " ".join(name for name, value in defines.items() if value is False).lower()
    runtimes = {name: each for name, each in catalogue.runtimes.items() if each.api == entry.api}
    libraries = {
        name: each
        for name, each in (runtimes | entry.components).items()
        if f"_{name}" not in switched_off
        # An `#include` may be conditional, so it counts only for what wheelset can supply.
        and (_is_named(name, text) or (each.conda and _is_included(name, recipe)))
    }
    return Need(backend.toolkit, entry, libraries, recipe.platform)


def _is_named(library: str, text: str) -> bool:
    """As in `CUDA::cublas`, `-lcublas`, `"cublas"` and `find_package(NCCL)`."""
    linked = rf"(?<![\w/.-])(-l|lib)?{library}(lt|_static)?(?![\w-])"
    return bool(re.search(rf"{linked}|(?i:(find_package\s*\(\s*|CUDA::){library})", text))


def _is_included(library: str, recipe: Recipe) -> bool:
    """As in `curand_kernel.h`, which needs no linking, and `nvml.h`, whose library ggml opens."""
    globs = [glob for glob, libraries in recipe.preset.includes.items() if library in libraries]
    return any(
        header.lower().startswith(library) or any(fnmatchcase(header, glob) for glob in globs)
        for header in recipe.source.external_headers
    )


def without_others(recipe: Recipe, environment: dict[str, str], work: Work) -> dict[str, str]:
    """Hide other backends' compilers, since many builds add GPU code wherever they find one.

    A directory of PATH that has one gives way to a directory of links to its other programs.
    """
    entries = [recipe.catalogue.toolkits[name] for name in recipe.other_toolkits]
    hidden = {entry.program for entry in entries if entry.program}
    pointers = {name for entry in entries if entry.program for name in entry.environment}
    path = os.get_exec_path(environment)
    for index, directory in enumerate(map(Path, path) if os.name == "posix" else ()):
        if any(os.access(directory / program, os.X_OK) for program in hidden):
            links = files.empty_directory(Path(f"{work.program_links}{directory.resolve()}"))
            path[index] = str(links)
            for name in set(os.listdir(directory)) - hidden:
                (links / name).symlink_to(directory.resolve() / name)
    kept = {name: value for name, value in environment.items() if name not in pointers}
    return kept | {"PATH": os.pathsep.join(path)}


def host_environment(variant: Variant) -> dict[str, str]:
    """Where the host builder looks for a variant's tools."""
    return {**os.environ, "PATH": host.search_path(), **variant.options.environment}
