"""What `verify` found. This is also serialised into `release.json`.

Every planned target and every shipped variant has at least one cell, so a result that is missing
can be told from one that is untested.
"""

import re
from collections.abc import Iterable, Iterator
from typing import Literal

import msgspec

from wheelset.shipped.loader.compare import DEFAULT_TOLERANCE

Status = Literal["passed", "failed", "untested"]

AS_BUILT = "as-built"
"""The only variant of a wheel that has no loader."""
ORDINARY = "ordinary"
"""The variant in the cell of the ordinary wheel, which the others were compared with."""
NO_VARIANT = "refused"
"""The variant in the cell of a target that is below the release's baseline."""
NO_TARGET = "none"
"""The target in the cell of a variant that no planned target can run."""
NO_DEVICE = "no-device"
"""The target in the cell of a backend that was tried on a driver that cannot launch kernels."""
DEPENDENCY_CANNOT_RUN = ", a dependency, does not run on this CPU"
"""Follows the dependency's name in the reason of such an untested cell."""

# What differs between two runs that fail in the same way: paths, addresses, times and seeds.
_INCIDENTAL = re.compile(r"\b(?:run|pytest)-\d+|\b0x[0-9a-f]{8,}|\b\d+\.\d+ ?s\b|seed[=: ]+\d+|=+")


class Cell(msgspec.Struct, frozen=True):
    """One variant on one target."""

    variant: str
    target: str
    status: Status
    reason: str = ""
    """Why it failed or is untested; for a pass, what was run. The first line is a summary."""
    hardware: bool = False
    """Whether it ran on a real CPU or GPU, and not on an emulator or a software driver."""
    device: str = ""
    """The CPU or GPU in words."""
    timings: dict[str, float] = {}
    """Seconds per call of each benchmark: the median of `samples`. Only hardware is timed."""
    samples: dict[str, list[float]] = {}
    """The same for each round. Releases of wheelset 0.1.0 have none."""
    title: str = ""
    """The target's plain name, such as "AMD FX: AVX, no FMA"."""
    tests: str = ""
    """The test runner's counts, such as "4789 passed, 3 skipped"."""
    launches: int | None = None
    """How many GPU kernels the check launched, where they can be counted."""
    falls_back: bool = False
    """On `NO_DEVICE`: the libraries loaded, the check failed, and the import chose the CPU."""
    optional: bool = False
    """Whether the target is one that a release can do without."""

    @property
    def is_excused(self) -> bool:
        """Whether it is untested for a reason that does not block publishing."""
        return self.is_blocked_by_dependency or (self.optional and self.status == "untested")

    @property
    def is_blocked_by_dependency(self) -> bool:
        return self.status == "untested" and DEPENDENCY_CANNOT_RUN in self.reason.split("\n")[0]

    @property
    def fingerprint(self) -> str:
        """The same for cells whose reasons differ only by the accidents of a run."""
        return _INCIDENTAL.sub("", self.reason.replace(self.variant, ""))


class Settings(msgspec.Struct, frozen=True, kw_only=True):
    """What a pass means: the check that ran, and how strictly it was judged."""

    check: str | None = None
    """The SHA-256 of the check file, with Unix line endings."""
    tolerance: dict[str, float] = {}
    test: str | None = None
    skip_imports: list[str] = []

    def shortfall(self, required: "Settings") -> str | None:
        """Why a pass with these settings proves less than one with the `required`, if it does."""
        if required.check and self.check != required.check:
            return "another check file" if self.check else "no check file"
        # An added glob can take over any name, so it must be as strict as the strictest entry.
        strictest = min([DEFAULT_TOLERANCE, *required.tolerance.values()])
        for name in required.tolerance | self.tolerance:
            value = self.tolerance.get(name)
            if value is None or value > required.tolerance.get(name, strictest):
                return f"another tolerance for {name!r}"
        if extra := [name for name in self.skip_imports if name not in required.skip_imports]:
            return f"the import of {extra[0]} skipped"
        return None


class WheelVerdict(msgspec.Struct, frozen=True):
    """A core wheel with its backend wheels."""

    wheel: str
    """The core wheel's file name."""
    sha256: dict[str, str]
    """The hash of the core wheel and of each backend wheel, by file name."""
    cells: list[Cell]
    settings: Settings = Settings()


class Verified(msgspec.Struct, frozen=True):
    """The result of a verify step, or of `wheelset verify`."""

    wheels: list[WheelVerdict]

    @property
    def failures(self) -> list[str]:
        return list(describe_failures((verdict.wheel, verdict.cells) for verdict in self.wheels))


def describe_failures(groups: Iterable[tuple[str, Iterable[Cell]]]) -> Iterator[str]:
    """Each distinct failure once, with the title of each group and the cells that have it."""
    reasons: dict[str, str] = {}
    places: dict[str, dict[str, dict[str, None]]] = {}
    for title, cells in groups:
        for cell in (cell for cell in cells if cell.status == "failed"):
            reasons.setdefault(cell.fingerprint, cell.reason)
            in_group = places.setdefault(cell.fingerprint, {}).setdefault(title, {})
            in_group[f"{cell.variant} on {cell.target}"] = None
    for key, reason in reasons.items():
        where = "; ".join(f"{title}: {', '.join(cells)}" for title, cells in places[key].items())
        yield f"{where}: {reason}"
