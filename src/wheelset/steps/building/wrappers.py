"""What the compiler wrappers are told about one variant."""

import os
import posixpath
from fnmatch import fnmatchcase
from glob import escape
from pathlib import Path, PurePath

from wheelset.planning.plan import Variant
from wheelset.shipped.builder import prepare
from wheelset.shipped.builder.flags import NO_CONTRACTION
from wheelset.steps.building import rust
from wheelset.system import files
from wheelset.system.errors import UsageError
from wheelset.workspace.recipe import Recipe


def request(
    recipe: Recipe, *, directory: PurePath, source: PurePath, homes: list[PurePath]
) -> prepare.Request:
    """`directory` is for the wrappers, and `source` is where the build sees the source's root.

    The paths in `homes` must not reach the binaries.
    """
    variant, platform = recipe.variant, recipe.platform
    own = variant.options.flags[len(_level_flags(recipe, variant)) :]
    if (
        own[:1] == (NO_CONTRACTION,)
        and _level(recipe, variant)["has_fma"]
        and not recipe.fp_contract
    ):
        own = own[1:]  # the wrapper adds it where the ordinary build has no FMA
    allows_fusing = any(
        flag.startswith("-ffp-contract=") and flag != NO_CONTRACTION for flag in own
    )
    is_level = not (recipe.is_ordinary or variant == recipe.baseline)
    return {
        "directory": str(directory),
        "homes": tuple(f"{home}/" for home in homes),
        "arch": platform.arch,
        "cross": platform.cross,
        "architectures": nvcc_architectures(recipe),
        "level": None if recipe.is_ordinary else _level(recipe, variant),
        "baseline": _level(recipe, recipe.lowest),
        "baseline_sources": baseline_sources(recipe, source),
        "flags": [*own, *(f"-ffile-prefix-map={home}=." for home in homes)],
        "rust_flags": rust.flags(recipe),
        "overrides": list(recipe.override_flags),
        # A cross compiler has no `native`.
        "overrides_native": platform.cross or not recipe.is_ordinary,
        "exact": not (recipe.fp_contract or allows_fusing),
        "ordinary_fuses": recipe.ordinary_fuses,
        # Only ELF files hold their debug information, and are compared without it.
        "strips": is_level and platform.os == "linux" and not recipe.debug_info,
        # Build files and backends can generate headers.
        "listing": files.digest(
            ascii([recipe.source.paths, recipe.source.build_text, variant.backend])
        )[:16],
    }


def nvcc_architectures(recipe: Recipe) -> list[str]:
    """Those that take the place of the project's own. Windows has no wrappers."""
    backend = recipe.backend
    if backend and backend.overrides_architectures and recipe.platform.os != "windows":
        return list(backend.requires.architectures) if "nvcc" in backend.tools else []
    return []


def baseline_sources(recipe: Recipe, source: PurePath) -> prepare.BaselineSources:
    globs = recipe.baseline_sources
    # A build may generate a file, so only the wrapper can match a name.
    names = [glob for glob in globs if "/" not in glob]
    paths = [f"{source}/{path}" for glob in globs if "/" in glob for path in _paths(recipe, glob)]
    return {"paths": paths, "names": names, "globs": list(recipe.preset.baseline_sources)}


def _level_name(recipe: Recipe, variant: Variant) -> str:
    """A preset may steer the level through the project's options, and compile for the baseline."""
    return variant.level if recipe.preset.level_flags else recipe.baseline.level


def _level_flags(recipe: Recipe, variant: Variant) -> tuple[str, ...]:
    level = recipe.catalogue.levels[_level_name(recipe, variant)]
    is_ordinary = variant == recipe.platform.ordinary
    return () if is_ordinary else level.flags_for(recipe.platform.compiler) or ()


def _level(recipe: Recipe, variant: Variant) -> prepare.Level:
    flags, catalogue = _level_flags(recipe, variant), recipe.catalogue
    march = [flag for flag in flags if flag.startswith(("-march=", "-mcpu="))]
    if recipe.platform.arch == "x86_64":
        features = [f"-m{name}" for name in catalogue.level_features(_level_name(recipe, variant))]
        march += [flag for flag in flags if flag in features]
    else:
        features = [f"+{name}" for flag in march for name in flag.split("+")[1:]]
    return {
        "march": march,
        "features": features,
        "others": [flag for flag in flags if flag not in march],
        "has_fma": "fma" in catalogue.level_features(variant.level)
        and variant != recipe.platform.ordinary,
    }


def _paths(recipe: Recipe, glob: str) -> list[str]:
    """Relative to the source's root. The glob is relative to the project."""
    source = recipe.source
    inside = Path(os.path.relpath(recipe.project.root, source.root)).as_posix()
    whole = posixpath.normpath(f"{escape(inside)}/{glob}")
    found = [p for p in source.paths if fnmatchcase(p, whole) or fnmatchcase(p, f"{whole}/*")]
    if not found:
        raise UsageError(
            f"baseline-sources: {glob!r} matches no source file; "
            "for one that the build generates, give only its name"
        )
    return found
