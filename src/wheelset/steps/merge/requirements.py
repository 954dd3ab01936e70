"""What the core and the backend wheels require, where their builds declare different things."""

import re
from collections.abc import Sequence

from packaging.utils import canonicalize_name

from wheelset.planning.catalogue.dependencies import Dependency
from wheelset.steps.merge.builds import Build
from wheelset.system.errors import BuildError


def divide(
    builds: Sequence[Build], dependency: Dependency | None, gpu_only: bool
) -> dict[str | None, list[str]]:
    """The core's requirements under None, and what each backend adds to those.

    A build may pin the version of `dependency` that it met, so the core names all the versions in
    place of the project's own line.
    """
    groups: dict[str | None, dict[str, list[str]]] = {}
    for build in builds:
        variant = build.variant
        groups.setdefault(variant.backend, {}).setdefault(variant.version, build.requirements)
    result: dict[str | None, list[str]] = {}
    for backend, declared in groups.items():
        lines = dict.fromkeys(line for each in declared.values() for line in each)
        own = [line for line in lines if line not in result.get(None, ())]
        if gpu_only and not backend:  # the core came from the build of just one backend
            own = [line for line in own if all(line in build.requirements for build in builds)]
        if dependency:
            own = [line for line in own if not _is_pin(line, dependency)]
            if differing := [n for n in own if any(n not in each for each in declared.values())]:
                raise BuildError(
                    f"the builds for some versions of {dependency.name} require {differing[0]}, "
                    "but a wheel has one list of requirements; declare the same for all"
                )
            own += [] if backend else [dependency.requirement]
        result[backend] = own
    return result


def _is_pin(line: str, dependency: Dependency) -> bool:
    """A line that asks for extras of the dependency says more than its version."""
    name = re.split(r"[^\w.\[-]", line)[0]
    return canonicalize_name(name) == canonicalize_name(dependency.name)
