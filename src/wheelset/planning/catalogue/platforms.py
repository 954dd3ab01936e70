"""Catalogue entries for platforms."""

from typing import Annotated, Literal

from wheelset.planning.validation import Model, doc
from wheelset.system.architectures import ARCHITECTURES, Arch

System = Literal["linux", "windows", "macos"]


class Container(Model, frozen=True, kw_only=True):
    """Where the workflow runs wheels that the runner's own system cannot."""

    image: Annotated[str, doc("An image with git, and each Python on PATH as `python3.N`.")]
    prepare: Annotated[str, doc("A shell command that installs the emulators in it.")] = "true"


class Platform(Model, frozen=True, kw_only=True):
    """An operating system and architecture that wheels are built for."""

    os: Annotated[System, doc("The operating system.")]
    arch: Annotated[Arch, doc("The architecture.")]
    musl: Annotated[bool, doc("Whether the C library is musl.")] = False
    implied: Annotated[
        tuple[str, ...], doc("Levels that its baseline already includes, so they are not built.")
    ] = ()
    lacks: Annotated[
        tuple[str, ...], doc("Backends of its system that have no toolkit for it.")
    ] = ()
    runner: Annotated[str | None, doc("The GitHub Actions runner that builds and verifies it.")] = (
        None
    )
    runs: Annotated[
        tuple[str, ...] | None,
        doc(
            "The best levels that this runner is sure to run, and its software GPUs. Default: all."
        ),
    ] = None
    oldest_python: Annotated[
        tuple[int, int], doc("CPythons before this cannot be fetched, so they get ordinary wheels.")
    ] = (3, 9)
    container: Annotated[Container | None, doc("The workflow verifies it in this.")] = None


def machine(system: System, arch: Arch) -> str:
    """An architecture as that system spells it, in `platform.machine()` and to build tools."""
    known = ARCHITECTURES[arch]
    return {"windows": known.windows, "macos": known.macos}.get(system, arch)
