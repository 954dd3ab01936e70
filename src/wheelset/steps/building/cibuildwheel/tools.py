"""GPU compilers that the build's image lacks: fetched here once, and mounted into the container."""

import logging
import sys
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from wheelset.planning.catalogue import Catalogue
from wheelset.planning.plan import PlatformPlan
from wheelset.system import conda, files, process
from wheelset.workspace import toolkits
from wheelset.workspace.recipe import Recipe

log = logging.getLogger(__name__)

_DONE = "fetched"


def packages(catalogue: Catalogue, program: str) -> Mapping[str, Sequence[str]]:
    """What provides a program, by package manager."""
    listed = (tool.packages for tool in catalogue.tools.values() if program in tool.programs)
    return next(listed, {})


def search_path(
    catalogue: Catalogue, platform: PlatformPlan, programs: Iterable[str]
) -> list[Path]:
    """The directories, below `directory`, of those programs that have been fetched."""
    found = []
    if not platform.musl:
        for program in programs:
            prefix = _prefix(catalogue, platform, program)
            if (prefix / _DONE).exists():
                suffix = ".exe" if platform.os == "windows" else ""
                found += sorted(prefix.rglob(f"bin/{program}{suffix}"))[:1]
    return [path.parent.relative_to(toolkits.directory(platform)) for path in found]


def fetch(recipe: Recipe, missing: Collection[str]) -> bool:
    """Fetch the toolkit and programs that PyPI or conda-forge has. Returns whether any is new."""
    catalogue, platform, fetched = recipe.catalogue, recipe.platform, False
    need = toolkits.needed(recipe)
    if need and need.name in missing and need.can_be_fetched and not need.fetched:
        need.fetch()
        fetched = True
    if not (platform.musl or platform.os == "macos"):
        for program in missing:
            prefix, sources = _prefix(catalogue, platform, program), packages(catalogue, program)
            source = next((name for name in ("pip", "conda") if name in sources), None)
            if source and not (prefix / _DONE).exists():
                log.info("fetching %s (%s)", program, " ".join(sources[source]))
                if source == "pip":
                    _from_pypi(platform, sources[source], files.empty_directory(prefix))
                else:
                    conda.fetch(conda.subdir(platform.os, platform.arch), sources[source], prefix)
                (prefix / _DONE).touch()
                fetched = True
    return fetched


def _prefix(catalogue: Catalogue, platform: PlatformPlan, program: str) -> Path:
    return (
        toolkits.directory(platform) / f"{program}-{files.digest(packages(catalogue, program))[:8]}"
    )


def _from_pypi(platform: PlatformPlan, requirements: Sequence[str], prefix: Path) -> None:
    command = [sys.executable, "-m", "pip", "install", "--only-binary=:all:", f"--target={prefix}"]
    if platform.os == "linux":
        systems = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 29))]
        command += [f"--platform={system}_{platform.arch}" for system in systems]
    process.run([*command, "--", *requirements])
