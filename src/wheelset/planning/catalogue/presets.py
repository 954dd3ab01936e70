"""Catalogue entries for presets."""

from typing import Annotated

from msgspec import Meta

from wheelset.planning.catalogue.dependencies import Dependency
from wheelset.planning.catalogue.gpu import Requirements
from wheelset.planning.validation import Model, doc
from wheelset.system.architectures import Arch

Defines = dict[str, str | bool | int]
Names = tuple[str, ...]
Mebibytes = Annotated[float, Meta(gt=0)]


class PresetBackend(Model, frozen=True, kw_only=True):
    """A preset's defaults for one GPU backend."""

    requires: Annotated[Requirements, doc("Each key replaces the catalogue's.")] = Requirements()
    architecture_size: Annotated[
        Mebibytes | None, doc("The MiB that each architecture adds to the wheel.")
    ] = None


class PresetPlatform(Model, frozen=True, kw_only=True):
    """What a preset adds on one platform."""

    defines: Annotated[Defines, doc("Build-system options.")] = {}
    environment: Annotated[dict[str, str], doc("Environment variables that are not set.")] = {}
    cpu: Annotated[
        Names, doc("Levels that its switches can build here, though the compiler has no flags.")
    ] = ()
    gpu: Annotated[
        Names, doc("Backends that an ordinary build has here, so a release must too.")
    ] = ()
    lacks: Annotated[
        Names, doc("Backends for which PyPI has no build of `build-against` here.")
    ] = ()


class Preset(Model, frozen=True, kw_only=True):
    """How a variant becomes build options, and what is known of projects that build this way."""

    level_flags: Annotated[
        bool, doc("Compile everything with the level's flags, not the baseline's.")
    ] = True
    defines: Annotated[Defines, doc("Build-system options for every variant.")] = {}
    switches: Annotated[
        dict[str, str], doc("Options that are on when the variant has this feature or GPU API.")
    ] = {}
    march: Annotated[
        dict[Arch, str], doc("The option that takes the value of the level's `-march` flag.")
    ] = {}
    cmake_project: Annotated[
        str | None, doc("The CMake project that reads the options. No parent can force them.")
    ] = None
    cpu: Annotated[Names, doc("The levels that `default` stands for, if not the catalogue's.")] = ()
    cpu_library: Annotated[
        str | None,
        doc(
            "A glob of the one library that depends on the level. It may be combined with a "
            "backend that was built at another level."
        ),
    ] = None
    static_cpu: Annotated[
        Names,
        doc("Levels to build a portable backend at too, if the project has no such library."),
    ] = ()
    baseline_sources: Annotated[
        Names,
        doc("Globs of absolute paths, of sources that every level compiles as the baseline does."),
    ] = ()
    linked_only: Annotated[Names, doc("Added to the config's `linked-only`.")] = ()
    links_as_stubs: Annotated[
        bool, doc("Replace the copies that stand for a library's symbolic links with stubs.")
    ] = False
    archs: Annotated[str, doc("The default of cibuildwheel's `archs`, in the workflow.")] = "auto"
    fp_contract: Annotated[bool, doc("The default of the config's `fp-contract`.")] = False
    check: Annotated[
        str | None, doc("The built-in check, in `build/checks/`, for projects that have none.")
    ] = None
    check_symbols: Annotated[Names, doc("What the wheel must export for that check.")] = ()
    tolerance: Annotated[dict[str, float], doc("Defaults for the config's `tolerance`.")] = {}
    includes: Annotated[
        dict[str, Names],
        doc("The toolkit's libraries whose headers each glob of a dependency's headers includes."),
    ] = {}
    build_against: Annotated[Dependency, doc("Defaults for the config's `build-against`.")] = (
        Dependency()
    )
    backends: Annotated[dict[str, PresetBackend], doc("Defaults per GPU backend.")] = {}
    platforms: Annotated[dict[str, PresetPlatform], doc("Additions per platform.")] = {}
