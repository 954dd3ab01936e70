"""What a child does for `self_test`: use the package as a user would, on one backend."""

import importlib.util
import os
import re
import sys
from typing import Any

from ..compare import values
from ..manifest import MANIFEST
from . import Table, system

LIBRARY = re.compile(r"\.(so(\.[\w.]+)?|dylib|dll|pyd)$", re.IGNORECASE)


def run(path: list[str], uses_site: bool) -> Table:
    sys.path += [entry for entry in path if entry not in sys.path]
    if uses_site:
        importlib.import_module("site").main()
    from .. import active

    try:
        importlib.import_module(active.PACKAGE)
        check = MANIFEST["check"]
        numbers = _check(os.path.join(active.SITE, check)) if check else {}
    except (ImportError, OSError):
        if sys.platform == "win32":  # its own message does not say which DLL is missing
            _load_binaries(active, checked=False)
        raise
    # Even after a good check: a package may have gone on without a library that did not load.
    _load_binaries(active, checked=bool(numbers))
    return numbers


def _check(path: str) -> Table:
    sys.path.insert(0, os.path.dirname(path))  # for the files beside it that it imports
    spec: Any = importlib.util.spec_from_file_location("wheelset_check", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return {str(name): values(given) for name, given in module.check().items()}


def _load_binaries(active: Any, checked: bool) -> None:
    winner = active.gpus and active.gpus.winner
    for original in winner.layer["files"] if winner else ():
        if not os.path.exists(path := active.overlay.locate(original)):
            raise OSError(f"{path} is missing; install the backend again")
        try:
            if LIBRARY.search(original):
                active.overlay.prepare(original, getattr(os, "RTLD_LAZY", 0))
        except OSError as error:
            if sys.platform == "win32":
                system.require_dlls(path, winner.layer["dlls"].get(original, []))
            # A plug-in may rely on symbols of a host that the check had no use for.
            if not (checked and "symbol" in str(error)):
                raise
