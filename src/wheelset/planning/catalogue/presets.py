"""Catalogue entries for presets."""

from typing import Annotated

from wheelset.planning.catalogue.cpu import Arch
from wheelset.planning.validation import Model, doc

Defines = dict[str, str | bool | int]


class Preset(Model, frozen=True, kw_only=True):
    """How a variant becomes build options."""

    level_flags: Annotated[
        bool, doc("Compile everything with the level's flags, not the baseline's.")
    ] = True
    defines: Annotated[Defines, doc("Build-system options for every variant.")] = {}
    switches: Annotated[
        dict[str, str], doc("Options that are on when the variant has this feature or backend.")
    ] = {}
    march: Annotated[
        dict[Arch, str], doc("The option that takes the value of the level's `-march` flag.")
    ] = {}
