"""What the companions step hands on."""

import msgspec

from wheelset.formats.release_json import Role


class Companions(msgspec.Struct, frozen=True):
    """The result of the companions step."""

    roles: dict[str, Role]
    """Each file, by its path in the step's directory, which is also its path in `dist/`."""
