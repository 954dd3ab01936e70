"""A dependency whose own libraries the project's binaries link to, such as torch."""

from collections.abc import Iterator
from typing import Annotated

from msgspec import Meta

from wheelset.planning.catalogue.gpu import Version
from wheelset.planning.validation import Model, doc


class Dependency(Model, frozen=True, kw_only=True):
    """A dependency whose libraries the binaries link to. Each key replaces the preset's."""

    name: Annotated[str, Meta(pattern=r"^[\w.-]*$"), doc("Its name on the index.")] = ""
    versions: Annotated[
        tuple[Version, ...], doc("Those to build for. `2.13` stands for every 2.13.N.")
    ] = ()
    stable_abi: Annotated[
        bool, doc("Build only for the oldest of `versions`, and admit every later version.")
    ] = False
    libraries: Annotated[
        tuple[str, ...], doc("Globs of its libraries' names. They are never bundled.")
    ] = ()
    module: Annotated[
        str, doc("The module that loads them, and is imported first. Default: `name`.")
    ] = ""
    marks: Annotated[
        dict[str, dict[str, str]],
        doc(
            "How its builds of one version differ, as NAME = { file = text that it then holds }. "
            "A backend needs the mark that has its toolkit's name. The others must be as they "
            "were in the build."
        ),
    ] = {}

    @property
    def built_versions(self) -> list[str]:
        """Newest first."""
        ordered = sorted(set(self.versions), key=_numbers, reverse=True)
        return ordered[-1:] if self.stable_abi else ordered

    def pinned(self, version: str) -> str:
        return f"{self.name}=={version}.*"

    @property
    def requirement(self) -> str:
        """What admits just the versions that a release serves."""
        newest, oldest = self.built_versions[0], self.built_versions[-1]
        if self.stable_abi:
            return f"{self.name}>={oldest}"
        stem = "".join(newest.rpartition(".")[:2])
        low, high = _numbers(oldest)[-1], _numbers(newest)[-1]
        gaps = [f",!={stem}{n}.*" for n in range(low, high) if f"{stem}{n}" not in self.versions]
        return f"{self.name}>={oldest},<{stem}{high + 1}{''.join(gaps)}"

    def problems(self) -> Iterator[str]:
        yield from (f"set `{k}`" for k in ("name", "versions", "libraries") if not getattr(self, k))
        if len({version.rpartition(".")[0] for version in self.built_versions}) > 1:
            yield "`versions` may differ only in their last number, or no metadata could list them"


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]
