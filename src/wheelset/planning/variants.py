"""The build options of one variant: the preset's, the catalogue's and the project's, in layers."""

import re

import msgspec
from msgspec.structs import replace
from packaging.utils import canonicalize_name

from wheelset.planning import build_backends
from wheelset.planning.catalogue.cpu import Compiler
from wheelset.planning.catalogue.presets import Defines, PresetPlatform
from wheelset.planning.config import BackendOptions, BuildOptions
from wheelset.planning.gpu_wheels import BackendPlan
from wheelset.planning.project import Project
from wheelset.shipped.builder.flags import NO_CONTRACTION
from wheelset.shipped.loader.gpu.api_table import api_of

ORDINARY = "ordinary"


class Variant(msgspec.Struct, frozen=True, omit_defaults=True):
    """One build of the project: a CPU level, with or without a GPU backend."""

    name: str
    level: str
    backend: str | None
    options: BuildOptions
    only_if_static: bool = False
    """Built only if the backend's library turns out to hold the CPU code too."""
    version: str = ""
    """That of the dependency in `build-against`."""
    suffix: str = ""
    """The end of its name, which tells it from the builds for the newest such version."""

    @property
    def cpu_name(self) -> str:
        """The name of the build that differs from this one only in having no backend."""
        return self.level + self.suffix


def make(
    project: Project,
    platform: str,
    compiler: Compiler,
    level: str,
    wheel: str | None = None,
    backend: BackendPlan | None = None,
) -> Variant:
    config, catalogue = project.config, project.catalogue
    here = project.preset.platforms.get(platform, PresetPlatform())
    layers = [_from_preset(project, compiler, level, backend), BuildOptions(defines=here.defines)]
    if backend:
        layers.append(_from_catalogue(project, backend))
    layers += [config, config.variants.get(level, BuildOptions())]
    if backend:
        layers.append(config.backends.get(backend.group, BackendOptions()))
    is_baseline = level == project.baseline(catalogue.levels[level].arch)
    name = level if wheel is None else wheel if is_baseline else f"{wheel}-{level}"
    return Variant(name, level, wheel, _combined(layers))


def ordinary(project: Project, platform: str, baseline: str) -> Variant:
    """The build of `pip wheel .`: with the project's own options, and none of a level's."""
    needed = BuildOptions(defines=project.preset_platform(platform).defines)
    newest = "".join(project.config.build_against.built_versions[:1])
    return Variant(ORDINARY, baseline, None, _combined([needed, project.config]), version=newest)


def for_each_version(project: Project, planned: list[Variant]) -> list[Variant]:
    """The CPU builds for each version of `build-against`, and then the GPU builds for each."""
    dependency, result = project.config.build_against, []
    for index, version in enumerate(dependency.built_versions or [""]):
        suffix = f"-{canonicalize_name(dependency.name)}{version}" if index else ""
        result += [
            replace(v, name=v.name + suffix, version=version, suffix=suffix) for v in planned
        ]
    return sorted(result, key=lambda variant: variant.backend is not None)


def _combined(layers: list[BuildOptions]) -> BuildOptions:
    return BuildOptions(
        flags=tuple(flag for layer in layers for flag in layer.flags),
        defines={k: v for layer in layers for k, v in layer.defines.items()},
        environment={k: v for layer in layers for k, v in layer.environment.items()},
        config_settings={k: v for layer in layers for k, v in layer.config_settings.items()},
    )


def _from_preset(
    project: Project, compiler: Compiler, level: str, backend: BackendPlan | None
) -> BuildOptions:
    catalogue, preset = project.catalogue, project.preset
    entry = catalogue.levels[level]
    present = {*catalogue.level_features(level)}
    if backend:
        present |= {backend.group, api_of(backend.group)}
    defines: Defines = preset.defines | {k: v in present for k, v in preset.switches.items()}
    for flag in entry.flags_for(compiler) or entry.flags_for("gnu") or ():
        if flag.startswith("-march=") and entry.arch in preset.march:
            defines[preset.march[entry.arch]] = flag.removeprefix("-march=")
    # The baseline's flags are spelt out too: some compilers default to a higher level.
    flagged = level if preset.level_flags else project.baseline(entry.arch)
    flags = catalogue.levels[flagged].flags_for(compiler) or ()
    # GCC and Clang fuse a * b + c wherever there is FMA, which rounds once in place of twice. Arm's
    # baseline has FMA, so all its levels agree. MSVC fuses only on request.
    if "fma" in present and compiler != "msvc" and not project.config.fp_contract:
        flags = (*flags, NO_CONTRACTION)
    # An added feature for which the preset has no switch needs its flag.
    added = {f"-m{name}" for name in level.split("+")[1:] if name not in preset.switches.values()}
    flags = (*flags, *sorted(added.intersection(entry.flags_for(compiler) or ()) - {*flags}))
    return BuildOptions(flags=flags, defines=defines)


def _from_catalogue(project: Project, backend: BackendPlan) -> BuildOptions:
    entry = project.catalogue.backends[backend.group]
    architectures = backend.requires.architectures
    for_cmake, for_torch = (";".join(map(f, architectures)) for f in (_cmake_name, _torch_name))

    def filled(table: dict[str, str]) -> dict[str, str]:
        return {
            k: v.replace("{cmake_architectures}", for_cmake).replace(
                "{torch_architectures}", for_torch
            )
            for k, v in table.items()
        }

    # Meson refuses options that it does not know.
    is_cmake = build_backends.of(project.build_backend).defines == "cmake"
    defines: Defines = {**filled(entry.defines)} if is_cmake else {}
    return BuildOptions(environment=filled(entry.environment), defines=defines)


def _cmake_name(architecture: str) -> str:
    """`sm_80` as `80-real` and `compute_80` as `80-virtual`; gfx names stay as they are."""
    kind, _, number = architecture.partition("_")
    return {"sm": f"{number}-real", "compute": f"{number}-virtual"}.get(kind, architecture)


def _torch_name(architecture: str) -> str:
    """`sm_90a` as `9.0a`, and `compute_90` as `9.0+PTX`."""
    dotted = re.sub(r"^\w+_(\d+)(\d)", r"\1.\2", architecture)
    return f"{dotted}+PTX" if architecture.startswith("compute_") else dotted
