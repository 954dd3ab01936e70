"""wheelset's loader: picks the best build of a package that this machine can run.

It runs inside other people's imports, so it uses only the standard library's public names, and on
the way to a choice only modules that are quick to import. A wheel holds only the files it needs.

SPDX-License-Identifier: MIT
"""

import sys


def enter(namespace: "dict[str, object]") -> None:
    """Make the choice. Each module through which the package can be entered calls this first.

    Only a request that cannot be met is an error. Whatever else goes wrong, the baseline loads.
    """
    try:
        from . import active, api
        from .manifest import MANIFEST
    except Exception as error:
        if getattr(error, "requested", False):
            raise
        from .report import warn

        name = str(namespace["__name__"])
        warn(name, f"the baseline runs, as the loader failed: {error!r}. Install {name} again.")
    else:
        if namespace["__name__"] == active.PACKAGE:
            # A file named `_wheelset.py` would be taken for a plug-in by packages that list theirs.
            namespace["_wheelset"] = sys.modules[f"{active.PACKAGE}._wheelset"] = api
        if dependency := MANIFEST["dependency"]:
            __import__(dependency["module"])  # it loads libraries that the package links to
