"""The names of a release's distributions, and of their files and directories."""

from collections.abc import Iterable
from dataclasses import dataclass

from packaging.tags import Tag
from packaging.utils import canonicalize_name


@dataclass(frozen=True)
class Distribution:
    name: str
    version: str

    @property
    def identifier(self) -> str:
        return canonicalize_name(self.name).replace("-", "_")

    @property
    def dist_info(self) -> str:
        return f"{self.identifier}-{self.version}.dist-info"

    @property
    def directory(self) -> str:
        """The top-level directory for what wheelset adds."""
        return f"_wheelset_{self.identifier}"

    def companion(self, suffix: str) -> "Distribution":
        return Distribution(f"{canonicalize_name(self.name)}-{suffix}", self.version)

    def wheel_name(self, tags: Iterable[Tag]) -> str:
        columns = zip(*((tag.interpreter, tag.abi, tag.platform) for tag in tags), strict=True)
        compressed = "-".join(".".join(sorted(set(column))) for column in columns)
        return f"{self.identifier}-{self.version}-{compressed}.whl"
