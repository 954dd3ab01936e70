"""The vendor's libraries that a backend really links to, and the wheels that provide them."""

import posixpath
import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatch

from msgspec.structs import replace
from packaging.requirements import Requirement

from wheelset.formats import manifest
from wheelset.planning.catalogue import Catalogue
from wheelset.planning.plan import BackendPlan
from wheelset.shipped.loader.gpu.api_table import APIS, api_of
from wheelset.steps.merge.builds import Build

_REPAIRED = re.compile(r"-[0-9a-f]{8,}(?=\.)")
"""What the repair tools add to the name of a library that they bundle."""


def linked(
    builds: Sequence[Build], plan: BackendPlan, catalogue: Catalogue
) -> dict[str, manifest.Runtime]:
    needed = {
        library
        for build in builds
        for name, binary in build.binaries.items()
        for library in binary.needed
        if library not in build.links[name]
    }
    found = {}
    for runtime in catalogue.runtimes.values():
        wheel = runtime.wheels.get(plan.toolkit or "")
        for name in (
            sorted(filter(runtime.provides, needed)) if runtime.api == api_of(plan.group) else ()
        ):
            found[name] = (
                manifest.Runtime(wheel.requirement, wheel.directory)
                if wheel
                else manifest.Runtime()
            )
    return found


def apis(build: Build, catalogue: Catalogue) -> set[str]:
    """The GPU APIs whose driver or runtime library a build links to or opens."""
    named = [name for habits in build.habits.values() for name in habits.named]
    named += (name for binary in build.binaries.values() for name in binary.needed)
    names = {_REPAIRED.sub("", posixpath.basename(name)).lower() for name in named}
    found = {each.api for each in catalogue.runtimes.values() if any(map(each.provides, names))}
    for api, entry in APIS.items():
        drivers = (path for paths in entry.libraries.values() for path in paths)
        if any(posixpath.basename(path).lower() in names for path in drivers):
            found.add(api)
    return found


def noted(
    layer: manifest.Layer, build: Build, runtimes: Mapping[str, manifest.Runtime]
) -> manifest.Layer:
    """The layer, with the libraries to load before each of its binaries."""
    needed = {name: build.binaries[name].needed for name in layer.needs}
    found = {name: [each for each in runtimes if each in own] for name, own in needed.items()}
    return replace(layer, runtimes={name: each for name, each in found.items() if each})


def dependencies(
    runtimes: Mapping[str, manifest.Runtime], plan: BackendPlan, catalogue: Catalogue
) -> list[str]:
    """What a backend's wheel requires. `system-libraries` are left to the user."""
    wanted = [
        runtime.requirement
        for name, runtime in runtimes.items()
        if runtime.requirement and not any(fnmatch(name, glob) for glob in plan.system_libraries)
    ]
    # Windows links the first, cudart, statically where Linux does not, and uv assumes that all the
    # wheels of a version have the same metadata. It is small.
    offered = (each.wheels.get(plan.toolkit or "") for each in catalogue.runtimes.values())
    if wanted and (first := next(filter(None, offered), None)):
        wanted.insert(0, first.requirement)
    own = {Requirement(each).name for each in plan.dependencies}
    return [
        *plan.dependencies,
        *(r for r in dict.fromkeys(wanted) if Requirement(r).name not in own),
    ]
