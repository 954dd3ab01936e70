"""Choosing a GPU backend.

For the APIs in `api_table`, `drivers` sees what is installed, `probe` asks it through `children`,
and `rules` ranks the answers. None of these needs a manifest. `selection` joins them with
`self_test` and `cache` for one release.
"""

from __future__ import annotations

import os
import sys

PROBE_SECONDS, CHECK_SECONDS = 15, 60
MARK = b"\0wheelset answer\0"
"""What comes before each answer of a child."""


def time_limit(default: float) -> float:
    """The seconds that a child may take."""
    try:
        limit = float(os.environ.get("WHEELSET_TIMEOUT", ""))
    except ValueError:
        return default
    return min(limit, 86400) if limit > 0 else default


def interpreter() -> str | None:
    """A real Python. In a frozen or embedding program, `sys.executable` is that program."""
    if getattr(sys, "frozen", False):
        return None
    version = "{}.{}".format(*sys.version_info)
    usual = "python.exe" if sys.platform == "win32" else f"bin/python{version}"
    for path in (sys.executable or "", os.path.join(sys.exec_prefix, usual)):
        if os.path.basename(path).lower().startswith(("python", "pypy")) and os.path.isfile(path):
            return path
    return None
