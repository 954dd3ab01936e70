"""Reading the compiler wrappers' notes, and building a variant again where that is needed."""

import dataclasses
import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from wheelset.formats.results.build import Built
from wheelset.planning.plan import PlatformPlan, Variant
from wheelset.shipped.builder import state
from wheelset.system import files, host
from wheelset.system.errors import BuildError
from wheelset.workspace.recipe import Recipe
from wheelset.workspace.work import Work

log = logging.getLogger(__name__)

T = TypeVar("T")
Result = tuple[Built, list[str]]
Notes = dict[str, dict[str, list[str]]]


def directory(work: Path) -> Path:
    return work / "ccache" / state.NAME


def until_right(recipe: Recipe, work: Work, build: Callable[[Recipe], Result]) -> Result:
    """Call `build` until the variant is built as it should be, and add what the wrappers noted."""
    shared, variant = directory(work.shared), recipe.variant

    def attempt(which: Variant, stand_ins: str = "") -> Result:
        _write(shared, state.STAND_INS, [stand_ins])
        return settled(shared, lambda: build(dataclasses.replace(recipe, variant=which)))

    with work.locked("wrappers", quiet=True):
        files.empty_directory(shared)
        try:
            built, read = attempt(variant)
        except BuildError as error:
            if variant == recipe.lowest or not _may_have_crashed(recipe, error):
                raise BuildError(f"{error}{_hint(recipe, shared)}") from None
            log.info("%s: building again, with stand-ins that this CPU can run", variant.name)
            attempt(recipe.lowest, "record")
            built, read = attempt(variant, "substitute")
        notes = state.notes(str(shared))
        files.empty_directory(shared)
    if built.left_out is not None:
        return built, read
    return replace(
        built,
        overridden=[*built.overridden, *notes.get("dropped", {})],
        kept_flags={
            flag: [_in_project(work, path) for path in paths]
            for flag, paths in notes.get("kept", {}).items()
        },
        unaffected=_unaffected(recipe.platform, notes),
    ), read


def settled(shared: Path, build: Callable[[], T]) -> T:
    """Build, and build again if a file was wrongly taken to be one that is dispatched to."""
    _write(shared, state.NOTES, [])
    result = build()
    notes = state.notes(str(shared))
    if everywhere := notes.get("guessed", {}).keys() & notes.get("entry", {}).keys():
        log.debug("%s is on code that always runs; building again", " ".join(everywhere))
        state.append(str(shared), state.EVERYWHERE, list(notes["entry"]))
        _write(shared, state.NOTES, [])
        result = build()
    return result


def _write(shared: Path, name: str, words: list[str]) -> None:
    (shared / name).write_bytes(b"")
    state.append(str(shared), name, words)


def _may_have_crashed(recipe: Recipe, error: BuildError) -> bool:
    """Whether the build may have run its own output on a CPU that cannot. Few builds say so."""
    if recipe.platform.os != "linux" or recipe.platform.cross:
        return False
    present = host.cpu_features(recipe.catalogue.features)
    needed = recipe.catalogue.level_features(recipe.variant.level)
    return not present.issuperset(needed) or bool(re.search("Illegal instr|SIGILL", str(error)))


def _hint(recipe: Recipe, shared: Path) -> str:
    notes = state.notes(str(shared))
    noted = notes.get("dropped", {}) | notes.get("probed", {})
    dropped = ", ".join(flag for flag in noted if flag.startswith("-"))
    if not dropped or recipe.variant != recipe.baseline:
        return ""
    return (
        f"\nThe flags of {recipe.variant.level} took the place of the project's {dropped}. If its "
        "code needs more than that level, set `baseline` to the lowest level that it can be built "
        "for."
    )


def _unaffected(platform: PlatformPlan, notes: Notes) -> str | None:
    compiled = notes.get("compiled", {})
    if platform.compiler == "msvc" or "optimised" in compiled:
        return None
    if compiled:
        return "the build compiles without optimisation"
    return "the build ran no C, C++, Fortran or Rust compiler from PATH, CC, CXX or FC"


def _in_project(work: Work, path: str) -> str:
    for prefix in (f"{work.source_copy}/", f"{work.own}/", f"{work.shared}/", "/project/"):
        if path.startswith(prefix):
            return path.removeprefix(prefix)
    return path
