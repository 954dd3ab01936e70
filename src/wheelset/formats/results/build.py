"""What the build and merge steps hand on. These are also serialised into `release.json`."""

import msgspec

from wheelset.planning.config import BuildOptions


class Built(msgspec.Struct, frozen=True):
    """The result of a build step."""

    wheels: list[str] = []
    """Repaired ordinary wheels in the step's directory, one for each Python ABI."""
    toolchain: dict[str, str] = {}
    """The version of each compiler and build requirement."""
    left_out: str | None = None
    """Why a variant was not built; empty for one that turned out to have no use."""
    overridden: list[str] = []
    """The options and flags of the project's own that the variant's took the place of."""
    kept_flags: dict[str, list[str]] = {}
    """The project's own instruction set flags that reached the compiler, with their sources."""
    unaffected: str | None = None
    """Why the level can have made no difference to the code, if the build shows a cause."""
    has_fma: bool = False
    """Of the ordinary build: whether its code may hold a fused multiply-add."""
    marks: dict[str, bool] = {}
    """Those of the dependency in `build-against` that a user's copy must share."""

    backend_files: list[str] | None = None
    """For a backend whose one wheel serves every Python, the files that the CPU build lacks or
    has otherwise."""

    @property
    def is_native(self) -> bool:
        return any("=native" in flag for flag in self.kept_flags)


class Inspected(msgspec.Struct, frozen=True):
    """The result of inspecting the ordinary wheel. A fault stops the release instead."""


class Sdist(msgspec.Struct, frozen=True):
    """The result of the sdist step."""

    filename: str


class Rebuilt(msgspec.Struct, frozen=True):
    """The result of building a wheel from the sdist."""

    withheld: str | None = None
    """Why the sdist is not released."""
    is_fault: bool = False
    """Whether the project could put that right. The release then waits for it."""


class ShippedVariant(msgspec.Struct, frozen=True):
    name: str
    level: str
    backend: str | None
    options: BuildOptions
    toolchain: dict[str, str]
    files: dict[str, str]
    """The SHA-256 of each member that this variant adds to the wheels."""
    size: int
    """The unpacked bytes of those files."""
    overridden: list[str] = []
    kept_flags: dict[str, list[str]] = {}


class WheelFamily(msgspec.Struct, frozen=True):
    """A core wheel and the backend wheels that belong to it: one platform, one Python ABI."""

    name: str
    """The distribution's name."""
    core: str
    backends: dict[str, str]
    """Each backend's wheel."""
    variants: list[ShippedVariant]
    """In the plan's order."""
    left_out: dict[str, str]
    """The planned variants that are not in the wheels, with the reason."""
    ordinary: str = ""
    """The ordinary wheel, by its path in the merge step's directory. Empty if none was built."""
    ordinary_size: int = 0
    ordinary_is_native: bool = False
    """Whether it was compiled for the build machine's own CPU."""
    build_seconds: dict[str, float] = {}
    """How long each variant took when it was last built, with the compiler cache as it then was."""


class Merged(msgspec.Struct, frozen=True):
    """The result of a merge step. The wheels are in its directory."""

    families: list[WheelFamily]
