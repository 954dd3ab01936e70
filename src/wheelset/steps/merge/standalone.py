"""Merging ordinary wheels that any tool built, with no project at hand."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from wheelset.formats import binaries, instructions, manifest, metadata, wheels
from wheelset.formats.results.build import Built, WheelFamily
from wheelset.planning.catalogue import Catalogue
from wheelset.planning.config import BuildOptions
from wheelset.planning.plan import Variant
from wheelset.steps.merge import family
from wheelset.steps.merge.builds import Build, Reader
from wheelset.system import files
from wheelset.system.errors import GateError, UsageError


def merge(
    given: Sequence[tuple[str, Path]],
    settings: family.Settings,
    fp_contract: bool,
    scratch: Path,
    out: Path,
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
    problems = [
        problem
        for build in builds[1:]
        for problem in _flag_problems(builds[0], build, settings, fp_contract)
    ]
    if problems:
        raise GateError("\n  ".join(["these wheels were compiled with wrong flags:", *problems]))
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
    baseline, *higher = (level for level in catalogue.levels_of(arch) if level in found)
    for level in higher:
        if not catalogue.includes(level, baseline):
            raise UsageError(f"add a wheel for a level that both {baseline} and {level} include")
    return {level: found[level] for level in (baseline, *higher)}


def _flag_problems(
    baseline: Build, build: Build, settings: family.Settings, fp_contract: bool
) -> Iterator[str]:
    """Two mistakes that are easy to make when a level's flags are given by hand."""
    level = build.variant.level
    arch = settings.catalogue.levels[level].arch

    def fusing(owner: Build, name: str) -> set[str]:
        binary, known = (owner.binaries | owner.programs)[name], settings.catalogue.features[arch]
        return instructions.features_used(owner.paths[name], binary, arch, known).get("fma", set())

    for name, binary in (build.binaries | build.programs).items():
        is_shared = build.hashes[name] == baseline.hashes.get(name)
        if is_shared or files.matches(name, settings.use_baseline):
            continue
        path = build.paths[name]
        if any(instructions.is_unoptimised(path, code) for code in binaries.code(path, binary)):
            yield (
                f"{name} of {level} is not optimised. With setuptools and make, CFLAGS replaces "
                "the project's -O3: add the level's flags to CC and CXX instead."
            )
        if fp_contract or name not in baseline.binaries | baseline.programs:
            continue
        ours, theirs = fusing(build, name), fusing(baseline, name)
        if ours - theirs or (theirs and not ours):
            does, remedy = ("fuses", "with") if ours else ("does not fuse", "without")
            yield (
                f"{name} of {level} {does} a * b + c, unlike that of {baseline.variant.level}, so "
                f"it rounds differently. Build {level} {remedy} -ffp-contract=off, or allow the "
                "difference with --fp-contract."
            )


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
