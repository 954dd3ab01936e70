"""Finding the vendor's libraries that a backend links to, such as cuBLAS.

The vendor's wheels come first, as they do for torch and cupy, so that all share one copy.
"""

from __future__ import annotations

import os
import sys

from ..native import is_loaded, open_library
from . import drivers, notices, system

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ..types import Backend, Manifest


def locate(backend: Backend, name: str, site: str) -> str | None:
    """What to open for a library: its path, or its name if the system finds it by that."""
    directory = backend["runtimes"][name]["directory"]
    sites = [entry for entry in (site, *sys.path) if isinstance(entry, str)]
    if directory and (path := _first([os.path.join(each, directory) for each in sites], name)):
        return path
    if system.locate(name):
        return name
    return _first(drivers.expanded(backend["roots"]), name)


def missing(manifest: Manifest, backend: Backend, site: str) -> str | None:
    """Why the backend cannot be loaded, with the remedy."""
    names = [name for name in backend["runtimes"] if not locate(backend, name, site)]
    if not names:
        return None
    wheels = dict.fromkeys(backend["runtimes"][name]["requirement"] for name in names)
    listed = [each.partition(";")[0] for each in wheels if each]
    command = notices.install_command(manifest, *listed)
    remedy = f"run: {command}" if listed else "install the vendor's toolkit"
    return f"it needs {', '.join(names)}, which was not found; {remedy}"


def load(backend: Backend, name: str, site: str) -> None:
    if not is_loaded(name) and (path := locate(backend, name, site)) and path != name:
        open_library(path, 0)


def _first(roots: list[str], name: str) -> str | None:
    paths = (
        os.path.join(root, each, name) for root in roots for each in system.LIBRARY_DIRECTORIES
    )
    return next((os.path.abspath(path) for path in paths if os.access(path, os.F_OK)), None)
