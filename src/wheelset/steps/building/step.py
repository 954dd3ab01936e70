"""The build step, for the ordinary wheel or for one variant."""

import dataclasses
import json
import logging
import posixpath
import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec.structs import replace

from wheelset.formats import wheels
from wheelset.formats.results.build import Built
from wheelset.planning import identifiers
from wheelset.planning.plan import PlatformPlan, Step, Variant
from wheelset.shipped.builder import state
from wheelset.steps.building import backend, contents, dependency, notes, options
from wheelset.steps.building.cibuildwheel import Cibuildwheel
from wheelset.steps.building.host_builder import HostBuilder
from wheelset.steps.building.notes import Notes
from wheelset.steps.building.options import Outcome
from wheelset.system import files, host
from wheelset.system.errors import BuildError, GateError, UsageError
from wheelset.workspace.context import Context, Unkeyed
from wheelset.workspace.recipe import Recipe
from wheelset.workspace.results import Finished
from wheelset.workspace.state import Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inputs:
    recipe: Recipe
    builder: HostBuilder | Cibuildwheel
    inherited: dict[str, str]
    """The environment variables that the build gets."""
    cpu: list[str]
    """This machine's features, on which an ordinary build may depend."""
    check: Path | None
    size_limit: Unkeyed[int]
    offered: dependency.Offered | None
    shared: tuple[Path, Built, str] | None = None
    """The directory, result and identity of another Python's build, if that serves this one too."""

    @classmethod
    def of(cls, workspace: Workspace, platform: PlatformPlan, variant: Variant) -> "Inputs":
        project, recipe = workspace.project, Recipe.of(workspace, platform, variant)
        is_host, offered = platform.builder == "host", dependency.offered(recipe, workspace.work)
        if offered and offered.releases and not is_host:
            count = 1 if identifiers.OLDEST in workspace.plan.scope.pythons else None
            own = replace(recipe.platform, identifiers=tuple(offered.releases)[:count])
            recipe = dataclasses.replace(recipe, platform=own)
        return cls(
            recipe,
            HostBuilder.of(recipe) if is_host else Cibuildwheel.of(workspace, platform),
            options.relevant_environment(),
            sorted(host.cpu_features(project.catalogue.features)),
            project.root / project.config.check if project.config.check else None,
            Unkeyed(project.config.size_limit),
            offered,
        )


def inputs(workspace: Workspace, step: Step) -> Inputs:
    platform = workspace.plan.platforms[step.platform]
    own = Inputs.of(workspace, platform, platform.builds[step.variant])
    return dataclasses.replace(own, shared=_shared(workspace, step))


def _shared(workspace: Workspace, step: Step) -> tuple[Path, Built, str] | None:
    """The host builder runs each step for each Python in turn, so the first one's is current."""
    pythons = workspace.plan.scope.pythons
    if workspace.python is None or workspace.python == pythons[0]:
        return None
    results = dataclasses.replace(workspace, python=pythons[0]).results
    try:
        record = results.intact(step.name)
    except GateError:
        return None
    built = results.result(step.name, Built)
    if built.backend_files is None or record.source != workspace.source.build_digest:
        return None
    return results.path(step.name), built, record.identity


def execute(inputs: Inputs, context: Context) -> Built:
    recipe, out = inputs.recipe, context.out
    if inputs.offered and not inputs.offered.releases:
        reason = dependency.no_wheel(recipe, recipe.platform.identifiers)
        return Built(left_out=reason, has_fma=True)
    if recipe.is_ordinary:
        return _build_ordinary(inputs, context)
    needs = {each.step.variant: each for each in context.needs if each.step.kind == "build"}
    if recipe.variant.only_if_static and not _is_static(recipe, needs[recipe.lowest.name]):
        return Built(left_out="")
    if inputs.shared:
        directory, built, _ = inputs.shared
        files.copy(directory / built.wheels[0], out / built.wheels[0])
        return built

    ordinary, cpu = needs.get(recipe.platform.ordinary.name), needs.get(recipe.variant.cpu_name)
    if ordinary:
        recipe = dataclasses.replace(recipe, ordinary_fuses=ordinary.result(Built).has_fma)
        inputs = dataclasses.replace(inputs, recipe=recipe)
    if recipe.variant.backend and cpu and cpu.result(Built).wheels:
        built = _watched(inputs, context, _build_backend(inputs, context, cpu))
    else:
        built = _watched(inputs, context, build(inputs, context, out))
    if built.overridden:
        log.info("%s: overrode the project's %s", context.step.name, ", ".join(built.overridden))
    if ordinary and recipe.variant == recipe.baseline:
        paths = [out / wheel for wheel in built.wheels]
        _require_same_modules(recipe, ordinary.path, paths)
        _foresee_size(paths, inputs.size_limit.value)
    return replace(built, marks=inputs.offered.marks if inputs.offered else {})


def _build_ordinary(inputs: Inputs, context: Context) -> Built:
    recipe, name = inputs.recipe, context.step.name
    try:
        built = _watched(inputs, context, build(inputs, context, context.out))
    except BuildError as error:
        if not recipe.platform.baseline_has_own_options:
            raise
        # A preset can turn off what this machine lacks, such as curl.
        log.warning("%s: going on without the ordinary wheel: %s", name, error)
        files.empty_directory(context.out)
        context.work.watch(name, None)
        return Built(left_out="it builds only with the baseline's options", has_fma=True)
    paths = [context.out / wheel for wheel in built.wheels[:1]]
    may_fuse = recipe.platform.arch == "x86_64" and not recipe.fp_contract
    return replace(built, has_fma=may_fuse and contents.has_fma(paths, context.scratch))


def _watched(inputs: Inputs, context: Context, outcome: Outcome) -> Built:
    """Note what the build read. The config and the check count only if it packs or reads them."""
    project, check, names = inputs.recipe.project, inputs.check, _members(context.out)
    own = [project.root / "pyproject.toml"] if "pyproject.toml" in names else []
    if check and (check.name in names or outcome.may_have_read(check)):
        own.append(check)
    read = None if outcome.read is None else [*outcome.read, *map(str, own)]
    context.work.watch(context.step.name, read)
    return outcome.built


def build(inputs: Inputs, context: Context, out: Path, sdist: Path | None = None) -> Outcome:
    """Build a variant, and judge what its compiler wrappers noted."""
    recipe, work = inputs.recipe, context.work
    shared = notes.directory(work.shared)

    def run(variant: Variant, stand_ins: str = "") -> Outcome:
        for name in (state.NOTES, state.STAND_INS):
            (shared / name).write_bytes(b"")
        state.append(str(shared), state.STAND_INS, [stand_ins])
        own = dataclasses.replace(recipe, variant=variant)
        return inputs.builder.build(own, context, files.empty_directory(out), sdist)

    with work.locked("wrappers", quiet=True):
        files.empty_directory(shared)
        try:
            if recipe.stand_ins:
                run(recipe.lowest, "record")
            outcome = run(recipe.variant, "substitute" if recipe.stand_ins else "")
        except BuildError as error:
            noted = Notes.read(recipe, work)
            cause = noted.undeclared_dependency(str(error))
            raise BuildError(cause or f"{error}{_hint(noted, error)}") from None
        noted = Notes.read(recipe, work)
        files.empty_directory(shared)
    if outcome.built.left_out is not None:
        return outcome
    modules = [contents.modules(out / wheel) for wheel in outcome.built.wheels]
    if modules and (lost := noted.lost_extensions(outcome.output, set.intersection(*modules))):
        raise BuildError(
            f"{', '.join(lost)} failed to compile, and the build went on without it:\n"
            f"{backend.excerpt(outcome.output)}\nMend that or, to release without it, add to "
            f"[tool.wheelset]:\nallow-missing = {json.dumps([*recipe.allow_missing, *lost])}"
        )
    if cause := noted.undeclared_dependency():
        raise BuildError(cause)
    if conflicts := list(noted.layout_conflicts()):
        raise BuildError("\n".join(conflicts))
    for wheel in outcome.built.wheels:
        if not (recipe.may_be_pure or contents.has_native_code(out / wheel)):
            fault = BuildError if sdist else UsageError
            raise fault(f"{wheel} holds no native code; does the build install any?")
    return outcome._replace(built=noted.added_to(outcome.built))


def _build_backend(inputs: Inputs, context: Context, cpu: Finished) -> Outcome:
    """Build for the first Python, and for the others only if the backend's files depend on it."""
    from wheelset.steps.building import any_python

    recipe, out = inputs.recipe, context.out

    def for_pythons(chosen: tuple[str, ...], directory: Path) -> Outcome:
        own = dataclasses.replace(recipe, platform=replace(recipe.platform, identifiers=chosen))
        return build(dataclasses.replace(inputs, recipe=own), context, directory)

    outcome = for_pythons(recipe.platform.identifiers[:1], out)
    references = {wheels.abi(name): cpu.path / name for name in cpu.result(Built).wheels}
    for name in outcome.built.wheels:
        reference = references.pop(wheels.abi(name), None)
        own = reference and any_python.backend_files(out / name, reference, context.scratch)
        if own:
            return outcome._replace(built=replace(outcome.built, backend_files=own))
    if outcome.built.wheels and references and (others := recipe.platform.identifiers[1:]):
        for name in for_pythons(others, context.scratch / "others").built.wheels:
            (context.scratch / "others" / name).replace(out / name)
    return outcome._replace(built=replace(outcome.built, wheels=list(files.listing(out))))


def _hint(noted: Notes, error: BuildError) -> str:
    """The remedy for a build that fails where the ordinary build has passed."""
    recipe = noted.recipe
    level = recipe.variant.level
    if recipe.variant == recipe.baseline and noted.of("overridden"):
        return "\n" + notes.overridden_hint(level, noted.of("overridden"))
    if recipe.is_ordinary or recipe.variant == recipe.lowest or recipe.platform.cross:
        return ""
    present = host.cpu_features(recipe.catalogue.features)
    can_run = present.issuperset(recipe.catalogue.level_features(level))
    if recipe.stand_ins or (can_run and not re.search("Illegal instr|SIGILL", str(error))):
        return ""
    hint = (
        f"\nThe build may have run code that it compiled for {level}, such as a generator, on a "
        "CPU that cannot run it. Build on a CPU that can, or take the level out of `cpu`."
    )
    if recipe.platform.os == "linux":
        hint += (
            " If what that code writes is the same at every level, as type stubs are, the "
            f'baseline\'s code can run in its place:\nstand-ins = ["{level}"]'
        )
    return hint


def _require_same_modules(recipe: Recipe, ordinary: Path, built: list[Path]) -> None:
    by_abi = {wheels.abi(wheel.name): wheel for wheel in ordinary.glob("*.whl")}
    for wheel in built:
        expected = by_abi.get(wheels.abi(wheel.name))
        missing = contents.modules(expected) - contents.modules(wheel) if expected else set()
        if lost := sorted(m for m in missing if not files.matches(m, recipe.allow_missing)):
            raise BuildError(
                f"the ordinary wheel has {', '.join(lost[:10])}, which the build for "
                f"{recipe.variant.level} lacks. Set `baseline` to a level at which the project "
                "builds it or, to release without it, add to [tool.wheelset]:\n"
                f"allow-missing = {json.dumps([*recipe.allow_missing, *lost])}"
            )


def _members(directory: Path) -> set[str]:
    names: set[str] = set()
    for wheel in directory.glob("*.whl"):
        with wheels.open_wheel(wheel) as archive:
            names.update(map(posixpath.basename, archive.namelist()))
    return names


def _is_static(recipe: Recipe, build: Finished) -> bool:
    """Whether a backend's build has the CPU code in the same library as its own."""
    names, glob = _members(build.path), recipe.preset.cpu_library or ""
    shared = (name for name in names if not name.endswith((".a", ".lib", ".h")))
    return bool(names) and not any(fnmatchcase(name, glob) for name in shared)


def _foresee_size(built: list[Path], limit: int) -> None:
    """The core is at least the baseline, so this is known before the other builds."""
    for wheel in built:
        with wheels.open_wheel(wheel) as archive:
            distinct = {(m.CRC, m.file_size): m.compress_size for m in archive.infolist()}
        if (size := sum(distinct.values()) / 2**20) > limit:
            log.warning(
                "%s is about %.0f MiB before any variant is added, and `size-limit` is %g MiB; "
                "it cannot be published unless the index raises its limit",
                wheel.name,
                size,
                limit,
            )
