"""The source files that a level compiles as the baseline does, so that ccache already has them."""

import os
import posixpath
from fnmatch import fnmatchcase
from glob import escape
from itertools import takewhile
from pathlib import Path

from wheelset.planning.plan import Variant
from wheelset.shipped.builder import prepare
from wheelset.shipped.builder.flags import NO_CONTRACTION
from wheelset.system.errors import UsageError
from wheelset.workspace.recipe import Recipe


def request(recipe: Recipe) -> prepare.BaselineSources:
    globs, variant, lowest = recipe.baseline_sources, recipe.variant, recipe.lowest
    own = variant.options.flags[len(_leading(recipe, variant)) :]
    return {
        # A build may generate the file, so only the wrapper can match a name.
        "names": [glob for glob in globs if "/" not in glob],
        "paths": [f"/{path}" for glob in globs if "/" in glob for path in _paths(recipe, glob)],
        "variant": [*_leading(recipe, lowest), *own],
        "level": _level_flags(recipe, lowest),
    }


def _level_flags(recipe: Recipe, variant: Variant) -> list[str]:
    return list(recipe.catalogue.levels[variant.level].flags_for(recipe.platform.compiler) or ())


def _leading(recipe: Recipe, variant: Variant) -> list[str]:
    """The flags that a variant has for its level. They come before the config's."""
    known = {*_level_flags(recipe, variant), *_level_flags(recipe, recipe.baseline), NO_CONTRACTION}
    return list(takewhile(known.__contains__, variant.options.flags))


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
