"""What each file of the audited wheels is checked against."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from wheelset.formats.manifest import Manifest, Variant
from wheelset.planning.catalogue import Catalogue, builtin
from wheelset.planning.catalogue.cpu import Feature
from wheelset.planning.config import Exemption
from wheelset.system.architectures import ARCHITECTURES


@dataclass(frozen=True, kw_only=True)
class Policy:
    catalogue: Catalogue = field(default_factory=builtin)
    manifest: Manifest | None = None
    """None for a wheel that wheelset did not make."""
    cpu: str | None = None
    """The level for files outside any variant. Default: the baseline."""
    exemptions: Sequence[Exemption] = ()
    system_libraries: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Per backend, what its driver provides."""
    tiers: Mapping[str, Mapping[str, str]] | None = None
    """Per backend, its kernel tiers; None where the project's config is not at hand."""
    toolchains: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    """Per variant."""

    @cached_property
    def levels(self) -> dict[str, dict[str, frozenset[str]]]:
        """Per architecture, the features of each level, from the baseline up."""
        catalogue = self.catalogue
        found = {
            arch: {n: frozenset(catalogue.level_features(n)) for n in catalogue.levels_of(arch)}
            for arch in ARCHITECTURES
        }
        if self.manifest:
            found[self.manifest.arch] = {n: frozenset(f) for n, f in self.manifest.levels.items()}
        return found

    def features(self, arch: str) -> Mapping[str, Feature]:
        own = self.manifest.features if self.manifest and self.manifest.arch == arch else {}
        known = {str(name): table for name, table in builtin().features.items()}
        return known[arch] | {name: feature for name, feature in own.items() if feature.decoder}

    def lowest(self, arch: str, features: set[str]) -> str | None:
        return next((name for name, has in self.levels[arch].items() if features <= has), None)

    def level(self, arch: str, file: str | None = None) -> str:
        """The level that a file must keep to."""
        variant = self.variant(file or "")
        wanted = variant.level if variant else self.cpu
        return wanted if wanted and wanted in self.levels[arch] else next(iter(self.levels[arch]))

    def variant(self, file: str) -> Variant | None:
        return self._owners.get(file)

    def original(self, file: str) -> str:
        """Where an ordinary build of the project has a file."""
        return self._originals.get(file, file)

    @cached_property
    def variants(self) -> list[tuple[str | None, Variant]]:
        """Each variant with its backend."""
        if not self.manifest:
            return []
        on_gpus = [(b.name, variant) for b in self.manifest.backends for variant in b.variants]
        return [*((None, variant) for variant in self.manifest.variants), *on_gpus]

    @cached_property
    def _owners(self) -> dict[str, Variant]:
        return self.manifest.owners() if self.manifest else {}

    @cached_property
    def _originals(self) -> dict[str, str]:
        layers = [variant.layer for _, variant in self.variants]
        if self.manifest:
            layers.append(self.manifest.common)
        pairs = [pair for layer in layers for pair in (layer.files | layer.programs).items()]
        # Copies of one library share a stored file.
        links = {name for layer in layers for name in layer.links}
        pairs.sort(key=lambda pair: (pair[0] not in links, pair[1].endswith(f"/{pair[0]}")))
        return {stored: name for name, stored in pairs}
