"""Reading the compiler wrappers' notes, and building a variant again where that is needed."""

import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from wheelset.formats.results.build import Built
from wheelset.planning.plan import PlatformPlan, Variant
from wheelset.shipped.builder import state
from wheelset.shipped.loader import cpu
from wheelset.system import files
from wheelset.system.errors import BuildError
from wheelset.workspace.state import Workspace

log = logging.getLogger(__name__)

T = TypeVar("T")
Result = tuple[Built, list[str]]
Notes = dict[str, dict[str, list[str]]]


def directory(workspace: Workspace, work: Path | None = None) -> Path:
    return (work or workspace.work) / "ccache" / state.NAME


def until_right(
    workspace: Workspace,
    platform: PlatformPlan,
    variant: Variant,
    build: Callable[[Variant], Result],
) -> Result:
    """Call `build` until the variant is built as it should be, and add what the wrappers noted."""
    shared = directory(workspace)

    def attempt(which: Variant, stand_ins: str = "") -> Result:
        _write(shared, state.STAND_INS, [stand_ins])
        return settled(shared, lambda: build(which))

    with workspace.locked("wrappers", quiet=True):
        files.empty_folder(shared)
        lowest = next(v for v in platform.variants.values() if v.backend == variant.backend)
        try:
            built, read = attempt(variant)
        except BuildError as error:
            if variant == lowest or not _may_have_crashed(workspace, platform, variant, error):
                raise BuildError(f"{error}{_hint(platform, variant, shared)}") from None
            log.info("%s: building again, with stand-ins that this CPU can run", variant.name)
            attempt(lowest, "record")
            built, read = attempt(variant, "substitute")
        notes = state.notes(str(shared))
        files.empty_folder(shared)
    if built.left_out is not None:
        return built, read
    return replace(
        built,
        overridden=[*built.overridden, *notes.get("dropped", {})],
        kept_flags={
            flag: [_in_project(workspace, path) for path in paths]
            for flag, paths in notes.get("kept", {}).items()
        },
        unaffected=_unaffected(platform, notes),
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


def _may_have_crashed(
    workspace: Workspace, platform: PlatformPlan, variant: Variant, error: BuildError
) -> bool:
    """Whether the build may have run its own output on a CPU that cannot. Few builds say so."""
    if platform.os != "linux" or platform.cross:
        return False
    catalogue = workspace.project.catalogue
    rules = msgspec.to_builtins(catalogue.features).get(cpu.architecture(), {})
    present = set(cpu.probe(rules)["cpu"]["features"])
    needed = catalogue.level_features(variant.level)
    return not present.issuperset(needed) or bool(re.search("Illegal instr|SIGILL", str(error)))


def _hint(platform: PlatformPlan, variant: Variant, shared: Path) -> str:
    notes = state.notes(str(shared))
    noted = notes.get("dropped", {}) | notes.get("probed", {})
    dropped = ", ".join(flag for flag in noted if flag.startswith("-"))
    if not dropped or variant != next(iter(platform.variants.values())):
        return ""
    return (
        f"\nThe flags of {variant.level} took the place of the project's {dropped}. If its code "
        "needs more than that level, set `baseline` to the lowest level that it can be built for."
    )


def _unaffected(platform: PlatformPlan, notes: Notes) -> str | None:
    compiled = notes.get("compiled", {})
    if platform.compiler == "msvc" or "optimised" in compiled:
        return None
    if compiled:
        return "the build compiles without optimisation"
    return "the build ran no C, C++, Fortran or Rust compiler from PATH, CC, CXX or FC"


def _in_project(workspace: Workspace, path: str) -> str:
    for prefix in (f"{workspace.source_copy}/", f"{workspace.work}/", "/project/"):
        if path.startswith(prefix):
            return path.removeprefix(prefix)
    return path
