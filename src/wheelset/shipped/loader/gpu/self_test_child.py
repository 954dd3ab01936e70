"""What a child does for `self_test`: use the package as a user would, on one backend."""

import importlib.util
import os
import re
import sys
from typing import Any

from ..compare import validate

LIBRARY = re.compile(r"\.(so(\.[\w.]+)?|dylib|dll|pyd)$", re.IGNORECASE)


def run(path: list[str], uses_site: bool) -> dict[str, list[Any]]:
    sys.path += [entry for entry in path if entry not in sys.path]
    if uses_site:
        importlib.import_module("site").main()
    from .. import active
    from ..manifest import MANIFEST

    numbers = {}
    try:
        importlib.import_module(active.PACKAGE)
        if check := MANIFEST["check"]:
            numbers = _check(os.path.join(active.SITE, check))
    except (ImportError, OSError):
        if sys.platform == "win32":  # its own message does not say which DLL is missing
            _load_binaries(active, checked=False)
        raise
    # Even after a good check: a package may have gone on without a library that did not load.
    _load_binaries(active, checked=bool(numbers))
    return numbers


def _check(path: str) -> dict[str, list[Any]]:
    sys.path.insert(0, os.path.dirname(path))  # for the files beside it that it imports
    spec: Any = importlib.util.spec_from_file_location("wheelset_check", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return validate(module.check())


def _load_binaries(active: Any, checked: bool) -> None:
    winner = active.gpus and active.gpus.winner
    for original in winner.layer["files"] if winner else ():
        if not os.path.exists(path := active.overlay.locate(original)):
            raise OSError(f"{path} is missing; install the backend again")
        try:
            if LIBRARY.search(original):
                active.overlay.prepare(original, getattr(os, "RTLD_LAZY", 0))
        except OSError as error:
            if dlls := [n for n in winner.layer["dlls"].get(original, ()) if not _loads(n, path)]:
                raise OSError(
                    f"{original} needs {', '.join(dlls)}, which cannot be loaded"
                ) from None
            # A plug-in may rely on symbols of a host that the check had no use for.
            if not (checked and "symbol" in str(error)):
                raise


def _loads(name: str, user: str) -> bool:
    from ..native import open_library

    beside = os.path.join(os.path.dirname(user), name)
    try:
        open_library(beside if os.path.exists(beside) else name, 0)
    except OSError:
        return False
    return True
