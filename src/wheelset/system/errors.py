"""Every error that wheelset reports on purpose. Any other exception is a bug of ours."""


class WheelsetError(Exception):
    """A failure whose message names the cause and, where there is one, the next step."""

    exit_code = 1


class UsageError(WheelsetError):
    """Wrong arguments, config or input file, or a missing tool. Exit code 2."""

    exit_code = 2


class BadWheelError(UsageError):
    """A wheel, or a binary in it, that cannot be read safely. Exit code 2."""


class BuildError(WheelsetError):
    """A build, repair, merge or other command failed. Exit code 1."""


class GateError(WheelsetError):
    """The wheels, or the evidence about them, are not fit to release. Exit code 1."""
