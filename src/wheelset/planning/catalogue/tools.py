"""Catalogue entries for what `setup` installs."""

from typing import Annotated, Literal

from wheelset.planning.validation import Model, doc

Stage = Literal["build", "verify"]


class Tool(Model, frozen=True, kw_only=True):
    """Something that builds or test targets use, and the packages that provide it."""

    used_by: Annotated[
        tuple[str, ...],
        doc(
            "`always`, or systems, backends, builders and `cross:PLATFORM`s of the plan; "
            "`on:SYSTEM` for this machine; `emulation` for containers of other architectures."
        ),
    ]
    steps: Annotated[tuple[Stage, ...], doc("The steps that use it.")] = ("build", "verify")
    programs: Annotated[tuple[str, ...], doc("It is present if all these are on PATH...")] = ()
    files: Annotated[tuple[str, ...], doc("...each of these globs matches...")] = ()
    version: Annotated[
        tuple[int, ...], doc("...and the first program's `--version` is at least this.")
    ] = ()
    packages: Annotated[
        dict[str, tuple[str, ...]],
        doc("Packages for `apt`, `dnf`, `apk`, `brew`, `pip` and `conda`."),
    ] = {}
