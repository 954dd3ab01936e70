"""Mending what delvewheel leaves in an unpacked Windows wheel."""

import posixpath
from collections.abc import Mapping
from pathlib import Path

from wheelset.formats.binaries import Binary

_START, _END = b"# start delvewheel patch", b"# end delvewheel patch"
_ADD_DIRECTORY = b"os.add_dll_directory(libs_dir)"
# Windows uses a DLL that is loaded already, however the one that needs it is opened.
_PRELOAD = (
    b"; import ctypes; [ctypes.windll.kernel32.LoadLibraryExW(os.path.join(libs_dir, name), None, "
    b"0x1100) for name in os.listdir(libs_dir) if name.lower().endswith('.dll')]"
)


def tidied(paths: Mapping[str, Path]) -> dict[str, Path]:
    """The files, less the `__init__.py` that delvewheel adds to `bin`, `include` and their like."""
    with_code = {
        name.partition("/")[0]
        for name in paths
        if name.endswith((".py", ".pyd")) and name.partition("/")[2] != "__init__.py"
    }
    kept = {}
    for name, path in paths.items():
        top, _, rest = name.partition("/")
        if rest == "__init__.py" and top not in with_code and _is_only_patch(path.read_bytes()):
            continue
        if posixpath.basename(name).startswith(".load-order-"):  # its order is a set's
            path.write_bytes(b"".join(sorted(path.read_bytes().splitlines(keepends=True))))
        kept[name] = path
    return kept


def _is_only_patch(source: bytes) -> bool:
    before, found, rest = source.partition(_START)
    return bool(found) and not before.strip(b'" ') and not rest.partition(_END)[2].strip()


def preloading(
    source: bytes, binaries: Mapping[str, Binary], links: Mapping[str, dict[str, str]]
) -> bytes:
    """A patched module that also loads the bundled DLLs, if the package opens a DLL by its path.

    delvewheel only calls `os.add_dll_directory`, which ctypes ignores when it is given `winmode=0`.
    """
    linked = {library for found in links.values() for library in found.values()}
    is_opened = any(not each.module_inits and name not in linked for name, each in binaries.items())
    before, start, rest = source.partition(_START)
    patch, end, after = rest.partition(_END)
    if is_opened:
        patch = patch.replace(_ADD_DIRECTORY, _ADD_DIRECTORY + _PRELOAD)
    return b"".join([before, start, patch, end, after])
