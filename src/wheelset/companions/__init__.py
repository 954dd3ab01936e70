"""The files that lead installers to the right backend: placeholders, selector, labelled wheels."""

import msgspec

from wheelset.record import Role


class Companions(msgspec.Struct, frozen=True):
    """The result of the companions step."""

    roles: dict[str, Role]
    """Each file, by its path in the step's folder, which is also its path in `dist/`."""
