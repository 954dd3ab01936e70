"""The vendor's libraries that a backend really links to, and the wheels that provide them."""

from collections.abc import Mapping, Sequence
from fnmatch import fnmatch

from msgspec.structs import replace
from packaging.requirements import Requirement

from wheelset.formats import manifest
from wheelset.planning.catalogue import Catalogue
from wheelset.planning.plan import BackendPlan
from wheelset.shipped.loader.gpu.api_table import api_of
from wheelset.steps.merge.builds import Build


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
