"""Choosing a GPU backend.

For the APIs in `api_table`, `drivers` sees what is installed, `probe` asks it through `children`,
and `rules` ranks the answers. None of these needs a manifest. `selection` joins them with
`self_test`, `cache` and `notices` for one release.
"""

import os

PROBE_SECONDS, CHECK_SECONDS = 15, 60
JOB = f"_WHEELSET_JOB_{__name__}".upper().replace(".", "_")
"""The environment variable that holds a child's job."""
MARK = b"\0wheelset answer\n"
"""What a child writes before its answer."""


def time_limit(default: float) -> float:
    """The seconds that a child may take."""
    try:
        limit = float(os.environ.get("WHEELSET_TIMEOUT", ""))
    except ValueError:
        return default
    return min(limit, 86400) if limit > 0 else default
