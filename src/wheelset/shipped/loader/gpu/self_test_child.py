"""What a child does for `self_test`: use the package as a user would, on one backend."""

from __future__ import annotations

import importlib
import importlib.util
import os
import re
import struct
import sys

from ..compare import validate

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

    from .protocol import Job

LIBRARY = re.compile(r"\.(so(\.[\w.]+)?|dylib|dll|pyd)$", re.IGNORECASE)
"""The name of a shared library or an extension module."""


def run(job: Job) -> dict[str, list[Any]]:
    sys.path += [entry for entry in job["path"] if entry not in sys.path]
    if job["site"]:
        importlib.import_module("site").main()
    from .. import active
    from ..manifest import MANIFEST

    numbers = {}
    try:
        importlib.import_module(active.PREFIX + MANIFEST["package"])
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
    if winner:
        for original in winner.layer["files"]:
            path = active.overlay.locate(original)
            if not os.path.exists(path):
                raise OSError(f"{path} is missing; install the backend again")
            if not LIBRARY.search(original):
                continue
            try:
                active.overlay.prepare(
                    original, 0x1100 if sys.platform == "win32" else os.RTLD_LAZY
                )
            except OSError as error:
                if sys.platform == "win32":
                    names = ", ".join(_missing_dlls(path)) or "a library"
                    raise OSError(f"{original} needs {names}, which cannot be loaded") from None
                # A plug-in may rely on symbols of a host that the check had no use for.
                if not (checked and "symbol" in str(error)):
                    raise


def _missing_dlls(path: str) -> Iterator[str]:
    from ..native import open_library

    for name in imported_dlls(path):
        beside = os.path.join(os.path.dirname(path), name)
        try:
            open_library(*((beside, 0x1100) if os.path.exists(beside) else (name, 0x1000)))
        except OSError:
            yield name


def imported_dlls(path: str) -> Iterator[str]:
    """The names in a 64-bit PE file's import table."""
    with open(path, "rb") as file:
        data = file.read()
    (header,) = struct.unpack_from("<I", data, 0x3C)
    count, optional_size = struct.unpack_from("<H12xH", data, header + 6)
    table = header + 24 + optional_size
    sections = [struct.unpack_from("<12xIII", data, table + 40 * i) for i in range(count)]

    def offset(address: int) -> int:
        return int(
            next(raw + address - at for at, size, raw in sections if 0 <= address - at < size)
        )

    (entry,) = struct.unpack_from("<I", data, header + 24 + 120)
    while entry and (name := struct.unpack_from("<I", data, offset(entry) + 12)[0]):
        yield data[offset(name) : data.index(b"\0", offset(name))].decode()
        entry += 20
