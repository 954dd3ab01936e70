"""The backends and devices that `PACKAGE._wheelset.backends()` returns."""

import sys

from .. import active

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..gpu.selection import Candidate
    from ..types import Any


class Device:
    """A device that meets a backend's requirements. wheelset's docs/gpu.md has the details."""

    def __init__(self, report: "dict[str, Any]") -> None:
        self.index: int = report["index"]
        self.name: str = report["name"]
        self.kind: str = report["kind"]
        self.memory: int = report["memory"]
        self.api: str | None = report.get("api")
        self.architecture: str | None = report.get("architecture")
        self.subgroup_sizes: tuple[int, ...] = tuple(report.get("subgroup_sizes", ()))
        self.features: frozenset[str] = frozenset(report.get("features", ()))
        self.extensions: frozenset[str] = frozenset(report.get("extensions", ()))
        self.limits: dict[str, Any] = dict(report.get("limits", {}))

    def __repr__(self) -> str:
        return f"<Device {self.index}: {self.name}>"


class Backend:
    """A GPU backend that is installed and has passed its check on this machine."""

    def __init__(self, candidate: "Candidate") -> None:
        self.name: str = candidate.group
        self.devices: list[Device] = [Device(report) for report in candidate.devices]
        """Best first."""
        self._files = type(active.overlay)(active.SITE, active.overlay.common)
        active.lay(self._files, candidate)

    def path(self, original: str) -> str:
        """Where a file of this backend's build is installed, given its path in a plain wheel.

        For a file that the build did not make, nothing is there.
        """
        path = self._files.locate(original)
        sys.audit("wheelset.path", path)  # verify cannot see a driver open the file
        return path

    def __repr__(self) -> str:
        return f"<Backend {self.name}: {self.devices}>"
