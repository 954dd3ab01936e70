"""Catalogue entries for test targets."""

import shlex
from typing import Annotated

from msgspec.structs import force_setattr

from wheelset.planning.validation import Model, doc


class Target(Model, frozen=True, kw_only=True):
    """A machine, real or emulated, that `verify` runs the wheels on."""

    title: Annotated[str, doc("Its plain name, for the report.")] = ""
    qemu: Annotated[str | None, doc("The CPU string for QEMU; without it, this machine.")] = None
    emulator: Annotated[
        tuple[str, ...],
        doc("The argv that runs a program on another emulator, such as Intel SDE. Needs `level`."),
    ] = ()
    follows_children: Annotated[bool, doc("Whether `emulator` runs child processes too.")] = False
    level: Annotated[str | None, doc("The best level that the target claims to run.")] = None
    lacks: Annotated[tuple[str, ...], doc("Features that the target must not have.")] = ()
    backend: Annotated[str | None, doc("The GPU backend that the target runs.")] = None
    environment: Annotated[dict[str, str], doc("Environment variables for its runs.")] = {}
    software: Annotated[bool, doc("Whether its GPU is a driver that computes on the CPU.")] = False
    subgroup_size: Annotated[int | None, doc("The subgroup size that its GPU must have.")] = None
    limits: Annotated[dict[str, int], doc("The value that each named GPU limit must have.")] = {}
    page_size: Annotated[int | None, doc("The page size that QEMU gives it, in bytes.")] = None
    optional: Annotated[bool, doc("Whether a release may be published without it.")] = False

    def __post_init__(self) -> None:
        if not self.emulator:
            return
        if self.level is None:
            raise ValueError("a target with `emulator` needs the `level` that it runs")
        # Whatever has a `qemu` string counts as emulated: it is not timed, and is no hardware.
        force_setattr(self, "qemu", shlex.join(self.emulator))

    def runs_on(self, system: str) -> bool:
        """Only on Linux can `verify` itself keep child processes on an emulator."""
        if self.qemu:
            return system == "linux" or (system == "windows" and self.follows_children)
        return not (self.software and system == "macos")
