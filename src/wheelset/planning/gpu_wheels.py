"""A configured GPU backend as one wheel, or as several that each fit the index's size limit."""

import math
import re
from collections.abc import Sequence

import msgspec
from msgspec.structs import asdict, replace

from wheelset.planning.catalogue.gpu import Install, Requirements
from wheelset.planning.catalogue.presets import PresetBackend
from wheelset.planning.config import BackendOptions
from wheelset.planning.project import Project
from wheelset.shipped.loader.gpu.api_table import api_of
from wheelset.system.errors import UsageError


class BackendPlan(msgspec.Struct, frozen=True):
    """One backend wheel: the catalogue's entry under the preset's and the project's options."""

    group: str
    """The backend's name in the config, which all the wheels that it is split over share."""
    install: Install
    optional: bool
    tools: tuple[str, ...]
    toolkit: str | None
    system_libraries: tuple[str, ...]
    dependencies: tuple[str, ...]
    requires: Requirements
    tiers: dict[str, str]
    overrides_architectures: bool = False
    """Whether its architectures take the place of those that the build passes to nvcc."""


def plan(project: Project, name: str) -> dict[str, BackendPlan]:
    """The wheels of a backend, by the suffix of their distribution's name."""
    entry = project.catalogue.backends[name]
    preset = project.preset.backends.get(name, PresetBackend())
    options = project.config.backends.get(name, BackendOptions())
    # An empty list is a value too, so only the TOML tells which keys were given.
    written = project.written_requirements(name)
    requires = replace(entry.requires, **{k: v for k, v in asdict(preset.requires).items() if v})
    requires = replace(
        requires, **{k: v for k, v in asdict(options.requires).items() if v or k in written}
    )
    if requires.architectures == ("any",):
        requires = replace(requires, architectures=())
    major = (requires.driver or "").partition(".")[0]
    toolkits = (f"{api_of(name)}-{major}", api_of(name))
    whole = BackendPlan(
        group=name,
        install=options.install or entry.install,
        optional=options.optional,
        tools=entry.tools,
        toolkit=next((each for each in toolkits if each in project.catalogue.toolkits), None),
        system_libraries=(*entry.system_libraries, *options.system_libraries),
        dependencies=options.dependencies,
        requires=requires,
        tiers=options.tiers,
        # A tier may be built for other chips than the rest.
        overrides_architectures="architectures" in written and not options.tiers,
    )
    size, limit = options.architecture_size or preset.architecture_size, project.config.size_limit
    if size and requires.architectures and size > limit:
        raise UsageError(
            f"each architecture of {name} takes about {size:g} MiB, but `size-limit` is "
            f"{limit:g} MiB, so no split can fit; have the index raise its limit, and set that"
        )
    if not size or size * len(set(requires.architectures)) <= limit:
        is_needed = project.config.gpu_only and project.config.gpu == (name,)
        return {name: replace(whole, install=options.install or "always") if is_needed else whole}
    return {
        f"{name}-{re.sub('[^a-z0-9]', '', part[0])}": replace(
            whole, requires=replace(requires, architectures=part)
        )
        for part in split(requires.architectures, int(limit // size))
    }


def split(architectures: Sequence[str], most: int) -> list[tuple[str, ...]]:
    """The fewest groups of neighbouring generations, with at most `most` in each."""

    def generation(name: str) -> tuple[int, bool]:
        digits = re.search(r"\d[0-9a-f]*" if name.startswith("gfx") else r"\d+", name)
        return int(digits[0], 16) if digits else 0, name.startswith("compute_")

    ordered = sorted(dict.fromkeys(architectures), key=generation)
    each = math.ceil(len(ordered) / math.ceil(len(ordered) / most))
    return [tuple(ordered[at : at + each]) for at in range(0, len(ordered), each)]
