"""What one verification is asked to do."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from wheelset.formats.results.verify import Settings
from wheelset.planning.catalogue import Catalogue
from wheelset.planning.catalogue.targets import Target
from wheelset.shipped.guest.protocol import Action


@dataclass(frozen=True, kw_only=True)
class Options:
    catalogue: Catalogue
    targets: Sequence[str]
    timeout: float
    check: Path | None = None
    tolerance: Mapping[str, float] = field(default_factory=dict)
    skip_imports: Sequence[str] = ()
    test: str | None = None
    copy_project: Callable[[Path], Path] | None = None
    """Fills a directory with a private copy of the project, and returns what `{project}` means."""
    requires: Sequence[str] = ()
    """Packages that `check` and `test` need."""
    find_links: Sequence[str] = ()
    use_installed: bool = False
    """Take dependencies from the Python that runs wheelset, and ask no index."""
    every_variant: bool = True
    """Force a variant that no target picks onto one that can run it."""
    try_without_device: bool = False
    """Try each backend that no target can run on a driver that cannot launch kernels."""
    min_speedup: float | None = None
    """If set, levels are timed until it is clear which of them reach it."""
    hidden: Sequence[Path] = ()
    """The directories that the wheel was built in, which are moved away meanwhile."""
    ordinary: Path | None = None
    """The wheel that the project builds without wheelset, to compare with."""

    @property
    def action(self) -> Action:
        return "check" if self.check else "import"

    def target(self, name: str) -> Target:
        """A catalogue entry, or any QEMU CPU string."""
        return self.catalogue.targets.get(name) or Target(qemu=name.removeprefix("qemu:"))

    @property
    def settings(self) -> Settings:
        # Git may check the same file out with other line endings on another machine.
        source = self.check.read_bytes().replace(b"\r\n", b"\n") if self.check else None
        return Settings(
            check=None if source is None else hashlib.sha256(source).hexdigest(),
            tolerance=dict(self.tolerance),
            test=self.test,
            skip_imports=list(self.skip_imports),
        )
