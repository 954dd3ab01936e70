"""Merging ordinary wheels that any tool built, with no project at hand."""

from collections.abc import Sequence
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from wheelset.formats import manifest, metadata, wheels
from wheelset.formats.results.build import Built, WheelFamily
from wheelset.planning.catalogue import Catalogue
from wheelset.planning.config import BuildOptions
from wheelset.planning.plan import Variant
from wheelset.steps.merge import family
from wheelset.steps.merge.builds import Reader
from wheelset.system.errors import UsageError


def merge(
    given: Sequence[tuple[str, Path]], settings: family.Settings, scratch: Path, out: Path
) -> WheelFamily:
    """Write one wheel into `out`. `given` has each level's name, as typed, with its wheel."""
    catalogue = settings.catalogue
    by_level = _by_level(given, catalogue)
    _require_alike(list(by_level.values()))
    reader, builds = Reader(scratch / "builds"), []
    for level, path in by_level.items():
        builds.append(reader.read(Variant(level, level, None, BuildOptions()), path))
        arch = catalogue.levels[level].arch
        if not any(arch in binary.arches for binary in builds[-1].binaries.values()):
            raise UsageError(f"{level} is a level of {arch}, but {path} has no library for that")
    return family.merge(settings, builds, dict.fromkeys(by_level, Built()), scratch, out)


def _by_level(given: Sequence[tuple[str, Path]], catalogue: Catalogue) -> dict[str, Path]:
    """From the baseline upwards."""
    found: dict[str, Path] = {}
    for name, path in given:
        level = catalogue.level_name(name)
        if level in found:
            raise UsageError(f"{found[level]} and {path} are both given for {level}")
        found[level] = path
    first, *others = found
    arch = catalogue.levels[first].arch
    for level in others:
        if catalogue.levels[level].arch != arch:
            raise UsageError(f"{first} and {level} are levels of different architectures")
    if (baseline := catalogue.baseline(arch)) not in found:
        raise UsageError(f"add {baseline}=WHEEL: the baseline is what runs on every other CPU")
    return {level: found[level] for level in catalogue.levels_of(arch) if level in found}


def _require_alike(paths: Sequence[Path]) -> None:
    first, *others = map(_facts, paths)
    problems = [
        f"{paths[0]} and {path} differ in their {what}: {first[what]} and {facts[what]}"
        for path, facts in zip(paths[1:], others, strict=True)
        for what in first
        if facts[what] != first[what]
    ]
    if problems:
        raise UsageError("\n  ".join(["these are not builds of one wheel:", *problems]))


def _facts(path: Path) -> dict[str, str]:
    with wheels.open_wheel(path) as archive:
        if manifest.read(archive):
            raise UsageError(f"{path} is merged already; give the ordinary wheels")
    try:
        name, version, _, tags = parse_wheel_filename(path.name)
        fields = metadata.read(path)
        stated = parse_wheel_filename(
            f"{fields['name'].replace('-', '_')}-{fields['version']}-py3-none-any.whl"
        )
    except InvalidWheelFilename as error:
        raise UsageError(f"{path}: {error}") from None
    except KeyError:
        raise UsageError(f"{path} has no METADATA with a name and a version") from None
    if stated[:2] != (name, version):
        raise UsageError(f"{path} has the METADATA of {stated[0]} {stated[1]}")
    return {
        "project": name,
        "version": str(version),
        "tags": ".".join(sorted(map(str, tags))),
        "requirements": ", ".join(sorted(fields.get("requires_dist", []))) or "none",
    }
