"""What one build may read of the project and the plan. No setting of the tests or audit is here."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from wheelset.planning.catalogue import Catalogue
from wheelset.planning.catalogue.presets import Preset
from wheelset.planning.plan import BackendPlan, PlatformPlan, Variant
from wheelset.planning.project import Project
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
    baseline_sources: tuple[str, ...]

    @classmethod
    def of(cls, workspace: Workspace, platform: PlatformPlan, variant: Variant) -> "Recipe":
        project, whole = workspace.project, workspace.project.catalogue
        kept = [next(iter(platform.variants.values())), _lowest(platform, variant), variant]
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
            variants={each.name: each for each in kept},
            backends={n: b for n, b in platform.backends.items() if n == variant.backend},
            left_out={},
            targets=(),
        )
        shared = tuple(project.config.baseline_sources) if variant != kept[1] else ()
        source, preset = workspace.source, project.preset
        return cls(Buildable.of(project), source, preset, catalogue, narrowed, variant, shared)

    @property
    def backend(self) -> BackendPlan | None:
        return self.platform.backends[self.variant.backend] if self.variant.backend else None

    @property
    def baseline(self) -> Variant:
        return next(iter(self.platform.variants.values()))

    @property
    def lowest(self) -> Variant:
        """The first variant with the same backend as this one."""
        return _lowest(self.platform, self.variant)

    @property
    def is_optional(self) -> bool:
        return self.backend is not None and self.backend.optional


def _lowest(platform: PlatformPlan, variant: Variant) -> Variant:
    return next(each for each in platform.variants.values() if each.backend == variant.backend)
