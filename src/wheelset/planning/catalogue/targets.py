"""Catalogue entries for test targets."""

from typing import Annotated

from wheelset.planning.validation import Model, doc


class Target(Model, frozen=True, kw_only=True):
    """A machine, real or emulated, that `verify` runs the wheels on."""

    qemu: Annotated[str | None, doc("The CPU string for QEMU; without it, this machine.")] = None
    level: Annotated[str | None, doc("The best level that the target claims to run.")] = None
    lacks: Annotated[tuple[str, ...], doc("Features that the target must not have.")] = ()
    backend: Annotated[str | None, doc("The GPU backend that the target runs.")] = None
    environment: Annotated[dict[str, str], doc("Environment variables for its runs.")] = {}
    software: Annotated[bool, doc("Whether its GPU is a driver that computes on the CPU.")] = False
    subgroup_size: Annotated[int | None, doc("The subgroup size that its GPU must have.")] = None
    limits: Annotated[dict[str, int], doc("The value that each named GPU limit must have.")] = {}
