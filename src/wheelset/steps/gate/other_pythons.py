"""A release for one Python adds to `dist/`, where another Python's release of that source is."""

import logging
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from wheelset.formats import wheels
from wheelset.formats.release_json import Artifact, FamilyRecord, Release

log = logging.getLogger(__name__)


def keep(
    last: Release, release: Release, sources: Mapping[str, Path], dist: Path
) -> tuple[Release, dict[str, Path], set[str]]:
    """The release with the last one's wheels for other Pythons, and where each artifact is.

    Also returns the wheels that stay on disk without being part of it, since they were built or
    tested otherwise.
    """
    if (last.name, last.version) != (release.name, release.version):
        return release, dict(sources), set()
    here = {family.platform: family for family in release.families}
    replaced = {(family.platform, wheels.abi(family.wheels.core)) for family in release.families}
    families: list[FamilyRecord] = []
    kept: list[Artifact] = []
    stale: set[str] = set()
    for family in last.families:
        core = family.wheels.core
        if family.platform not in here or (family.platform, wheels.abi(core)) in replaced:
            continue
        labelled = f"{core.removesuffix('.whl')}-"
        own = [
            each
            for each in last.artifacts
            if each.path in family.filenames or each.filename.startswith(labelled)
        ]
        if not all((dist / each.path).is_file() for each in own):
            continue
        # A backend wheel for every Python is in both releases, and must be the same file.
        shared = [each for each in own if each.path in sources]
        is_same = last.source == release.source and all(
            each in release.artifacts for each in shared
        )
        if is_same and _recipe(family) == _recipe(here[family.platform]):
            families.append(family)
            kept += [each for each in own if each not in (*shared, *kept)]
        else:
            stale.update(each.path for each in own)
            log.warning("%s is from another source or config: release it again to publish it", core)
    whole = replace(
        release, families=[*families, *release.families], artifacts=[*kept, *release.artifacts]
    )
    return whole, {**sources, **{each.path: dist / each.path for each in kept}}, stale


def _recipe(family: FamilyRecord) -> object:
    """What the config decides about a family."""
    planned = {variant.name for variant in family.wheels.variants} | set(family.wheels.left_out)
    return planned, family.wheels.variants[0].options, family.targets, family.settings
