"""Checking that the release has every wheel of its own that its core wheels require."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, parse_wheel_filename

from wheelset.formats import metadata
from wheelset.formats.release_json import Artifact
from wheelset.planning.plan import Plan


def problems(
    plan: Plan, artifacts: Sequence[Artifact], sources: Mapping[str, Path]
) -> Iterator[str]:
    # Only a wheel that installs anywhere is sure to fit every machine that a core fits.
    universal = {
        name: version
        for name, version, _, tags in (
            parse_wheel_filename(each.filename)
            for each in artifacts
            if each.role in ("placeholder", "selector") and each.path.endswith(".whl")
        )
        if metadata.ANYWHERE in tags
    }
    suffixes = (*plan.backends, "auto")
    first_with: dict[frozenset[Requirement], str] = {}
    for core in (each for each in artifacts if each.role == "core"):
        own = {f"{core.project}-{suffix}" for suffix in suffixes}
        declared = map(Requirement, metadata.read(sources[core.path]).get("requires_dist", []))
        needed = [each for each in declared if canonicalize_name(each.name) in own]
        first_with.setdefault(frozenset(needed), core.path)
        for each in needed:
            version = universal.get(canonicalize_name(each.name))
            if version is None or not each.specifier.contains(version, prereleases=True):
                yield f"{core.path} requires {each.name}{each.specifier}, which the release lacks"
    if len(first_with) > 1:
        yield (
            f"{' and '.join(first_with.values())} require different backends; "
            "give every merge step the same platforms"
        )
