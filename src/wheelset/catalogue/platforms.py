"""Catalogue entries for platforms."""

from typing import Annotated, Literal

from wheelset.catalogue.cpu import Arch
from wheelset.model import Model, doc

System = Literal["linux", "windows", "macos"]


class Platform(Model, frozen=True, kw_only=True):
    """An operating system and architecture that wheels are built for."""

    os: Annotated[System, doc("The operating system.")]
    arch: Annotated[Arch, doc("The architecture.")]
    musl: Annotated[bool, doc("Whether the C library is musl.")] = False
