"""A frozen app imports this before all else, so that the loader may start it as its child.

It is to the loader what `multiprocessing.freeze_support()` is to multiprocessing.
"""

import os

from . import child, spawn


def _bundle_the_check() -> None:
    """Never called. Freezers follow import statements, and so take what the check imports."""
    from ..project import check  # type: ignore[import-untyped, import-not-found, unused-ignore]  # noqa: F401


spawn.may_relaunch = True

if os.environ.get(spawn.RELAUNCHED) == spawn.__name__:
    del os.environ[spawn.RELAUNCHED]
    child.serve()
