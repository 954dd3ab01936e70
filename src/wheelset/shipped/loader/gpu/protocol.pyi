"""What passes between `children` and `child`."""

from typing import Any, TypedDict

class Job(TypedDict, total=False):
    """A probe has `library`, and a self-test has `path`."""

    api: str
    library: str
    keep: bool
    """Whether to wait for a self-test after the probe."""
    path: list[str]
    site: bool
    device: int
    """The index of the device that a self-test of `api` is expected to use."""
    variables: dict[str, str]
    limit: float

class Outcome(TypedDict, total=False):
    """Either `value` or `error`."""

    value: Any
    error: str
    transient: bool
    """Whether the fault may go away by itself."""
    needs_new_child: bool
    """Whether the job failed only because the child had probed."""
