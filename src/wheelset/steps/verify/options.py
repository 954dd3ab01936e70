"""What one verification is asked to do."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from wheelset.planning.catalogue import Catalogue
from wheelset.planning.catalogue.targets import Target


@dataclass(frozen=True, kw_only=True)
class Options:
    catalogue: Catalogue
    targets: Sequence[str]
    timeout: float
    check: Path | None = None
    tolerance: Mapping[str, float] = field(default_factory=dict)
    test: str | None = None
    copy_project: Callable[[Path], Path] | None = None
    """Fills a folder with a private copy of the project, and returns what `{project}` means."""
    requires: Sequence[str] = ()
    """Packages that `check` and `test` need."""
    find_links: Sequence[str] = ()
    use_installed: bool = False
    """Take dependencies from the Python that runs wheelset, and ask no index."""
    every_variant: bool = True
    """Force a variant that no target picks onto one that can run it."""

    def target(self, name: str) -> Target:
        """A catalogue entry, or any QEMU CPU string."""
        return self.catalogue.targets.get(name) or Target(qemu=name.removeprefix("qemu:"))
