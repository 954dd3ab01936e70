"""What one build may read of the project and the plan. No setting of the tests or audit is here."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from wheelset.planning.catalogue import Catalogue
from wheelset.planning.catalogue.dependencies import Dependency
from wheelset.planning.catalogue.presets import Preset
from wheelset.planning.plan import BackendPlan, PlatformPlan, Variant
from wheelset.planning.project import Project
from wheelset.shipped.loader.gpu import api_of
from wheelset.system import files
from wheelset.workspace.source import Source
from wheelset.workspace.state import Workspace


@dataclass(frozen=True)
class Buildable:
    """The project as its build backend sees it."""

    root: Path
    source_root: Path
    build_backend: str
    build_requires: tuple[str, ...]
    own_tables: dict[str, Any]

    @classmethod
    def of(cls, project: Project) -> "Buildable":
        return cls(
            project.root,
            project.source_root,
            project.build_backend,
            project.build_requires,
            project.own_tables,
        )


@dataclass(frozen=True)
class Pins:
    """What gives a build its own version of the dependency in `build-against`."""

    requirements: tuple[str, ...] = ()
    variables: tuple[tuple[str, str], ...] = ()
    """The config's settings for pip, such as another index."""

    @classmethod
    def of(cls, dependency: Dependency | None, version: str, environment: dict[str, str]) -> "Pins":
        own = tuple(pair for pair in environment.items() if pair[0].startswith("PIP_"))
        return cls((dependency.pinned(version),), own) if dependency else cls()

    @property
    def directory(self) -> str:
        """Of the build environment, inside the usual one."""
        return files.digest([self.requirements, self.variables])[:8] if self.requirements else ""


@dataclass(frozen=True)
class Recipe:
    """One variant's build."""

    project: Buildable
    source: Source
    preset: Preset
    catalogue: Catalogue
    """Only what builds use, and the levels that `platform`'s variants include."""
    platform: PlatformPlan
    """With only this variant, `lowest`, the baseline and this variant's backend."""
    variant: Variant
    allow_missing: tuple[str, ...]
    fp_contract: bool
    override_flags: tuple[str, ...] = ()
    baseline_sources: tuple[str, ...] = ()
    same_layout: tuple[str, ...] = ()
    debug_info: bool = False
    stand_ins: bool = False
    is_named: bool = False
    """Whether `cpu` names the level, which then must not be left out."""
    ordinary_fuses: bool = True
    """False once the ordinary wheel is known to hold no FMA instruction."""
    dependency: Dependency | None = None
    """Without its versions: the variant has its own."""
    may_be_pure: bool = False
    """Whether the build may hold no native code, as all of that may be in the backends."""
    other_toolkits: tuple[str, ...] = ()
    """Those of the release's other backends, if this build needs none of their API."""

    @classmethod
    def of(cls, workspace: Workspace, platform: PlatformPlan, variant: Variant) -> "Recipe":
        project, whole = workspace.project, workspace.project.catalogue
        kept = [platform.lowest(replace(variant, backend=None)), platform.lowest(variant), variant]
        levels = [n for n in whole.levels if any(whole.includes(v.level, n) for v in kept)]
        catalogue = Catalogue(
            features=whole.features,
            levels={name: whole.levels[name] for name in levels},
            toolkits=whole.toolkits,
            runtimes=whole.runtimes,
            tools=whole.tools,
        )
        narrowed = replace(
            platform,
            variants={each.name: each for each in kept if each != platform.ordinary},
            backends={n: b for n, b in platform.backends.items() if n == variant.backend},
            left_out={},
            targets=(),
        )
        config, is_lowest = project.config, variant in (platform.ordinary, kept[1])
        return cls(
            Buildable.of(project),
            workspace.source,
            project.preset,
            catalogue,
            narrowed,
            variant,
            allow_missing=config.allow_missing,
            fp_contract=bool(config.fp_contract),
            override_flags=() if variant == platform.ordinary else config.override_flags,
            baseline_sources=() if is_lowest else config.baseline_sources,
            same_layout=() if variant == platform.ordinary else config.same_layout,
            debug_info=config.debug_info and variant not in (platform.ordinary, kept[0]),
            stand_ins=variant.level in config.stand_ins and not is_lowest,
            is_named=variant.level in project.named_levels,
            dependency=project.dependency and replace(project.dependency, versions=()),
            may_be_pure=bool(platform.backends) and not variant.backend,
            other_toolkits=tuple(
                backend.toolkit
                for name, backend in platform.backends.items()
                if backend.toolkit and api_of(name) != api_of(variant.backend or "")
            ),
        )

    @property
    def is_ordinary(self) -> bool:
        return self.variant == self.platform.ordinary

    @property
    def backend(self) -> BackendPlan | None:
        return self.platform.backends[self.variant.backend] if self.variant.backend else None

    @property
    def baseline(self) -> Variant:
        return next(iter(self.platform.variants.values()))

    @property
    def lowest(self) -> Variant:
        """The first variant with the same backend as this one."""
        return self.platform.lowest(self.variant)

    @property
    def is_optional(self) -> bool:
        return self.backend is not None and self.backend.optional

    @property
    def pins(self) -> Pins:
        return Pins.of(self.dependency, self.variant.version, self.variant.options.environment)
