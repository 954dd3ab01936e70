"""What `verify` found. This also stands in `release.json`.

Every planned target and every shipped variant has at least one cell, so a result that is missing
can be told from one that is untested.
"""

from typing import Literal

import msgspec

Status = Literal["passed", "failed", "untested"]

AS_BUILT = "as-built"
"""The only variant of a wheel that has no loader."""
NO_TARGET = "none"
"""The target in the cell of a variant that no planned target can run."""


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
    """Seconds per call of each benchmark. Only hardware is timed."""


class WheelVerdict(msgspec.Struct, frozen=True):
    """A core wheel with its backend wheels."""

    wheel: str
    """The core wheel's file name."""
    sha256: dict[str, str]
    """The hash of the core wheel and of each backend wheel, by file name."""
    cells: list[Cell]


class Verified(msgspec.Struct, frozen=True):
    """The result of a verify step, or of `wheelset verify`."""

    wheels: list[WheelVerdict]

    @property
    def failures(self) -> list[str]:
        return [
            f"{verdict.wheel}: {cell.variant} on {cell.target}: {cell.reason}"
            for verdict in self.wheels
            for cell in verdict.cells
            if cell.status == "failed"
        ]
