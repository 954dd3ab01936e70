"""Choosing a GPU backend.

`drivers` sees what is installed, `children` ask it for its devices, and `rules` ranks the answers.
`selection` joins these with `self_test`, `cache` and `notices` for one release.
"""

import os
import sys

if sys.platform == "win32":
    from . import windows as system
else:
    from . import posix as system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__all__ = ["system"]

Table = dict[str, "Any"]
PROBE_SECONDS, CHECK_SECONDS = 15, 60
# The environment variable that holds a child's job, and what the child writes before its answer.
JOB, MARK = f"_WHEELSET_JOB_{__name__}".upper().replace(".", "_"), b"\0wheelset answer\n"


def api_of(backend: str) -> str:
    """The API of a backend. A project's own entry is named after one, as in `cuda-12`."""
    return backend.partition("-")[0]


def time_limit(default: float) -> float:
    """The seconds that a child may take."""
    try:
        limit = float(os.environ.get("WHEELSET_TIMEOUT", ""))
    except ValueError:
        return default
    return min(limit, 86400) if limit > 0 else default
