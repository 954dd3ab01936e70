"""Which of a wheel's own files each binary's dependencies are."""

import posixpath
import re
from collections.abc import Mapping

from wheelset.formats.binaries.model import Binary

_OWN_DIRECTORY = re.compile(r"(?:\$ORIGIN|\$\{ORIGIN\}|@loader_path|@executable_path)(?=/|$)")
_MACOS_OWN = ("/usr/lib/", "/System/")


def is_relative(search_path: str) -> bool:
    """Whether a search path starts at the binary's own directory, and so moves with it."""
    return bool(_OWN_DIRECTORY.match(search_path))


def links(binaries: Mapping[str, Binary]) -> dict[str, dict[str, str | None]]:
    """For each binary, the wheel's own file that satisfies each needed name, or None.

    A file that the search paths reach wins. Failing that, any file with that SONAME or name will
    do, best one in the same directory, because packages preload their libraries.
    """
    libraries = {p: b for p, b in binaries.items() if not b.executable and not b.gpu}
    by_path = {_key(binary, path): path for path, binary in libraries.items()}
    by_name: dict[tuple[str, str], str] = {}
    for path, binary in libraries.items():
        if binary.soname:
            by_name.setdefault(_key(binary, posixpath.basename(binary.soname)), path)
    for path, binary in libraries.items():
        by_name.setdefault(_key(binary, posixpath.basename(path)), path)

    def find(path: str, binary: Binary, name: str) -> str | None:
        for candidate in _candidates(path, binary, name):
            if found := by_path.get(_key(binary, candidate)):
                return found
        if name.startswith(_MACOS_OWN):
            return None
        base = posixpath.basename(name)
        beside = by_path.get(_key(binary, posixpath.join(posixpath.dirname(path), base)))
        return beside or by_name.get(_key(binary, base))

    return {p: {name: find(p, b, name) for name in b.needed} for p, b in binaries.items()}


def _key(binary: Binary, name: str) -> tuple[str, str]:
    return binary.format, name.lower() if binary.format == "pe" else name


def search_directories(path: str, binary: Binary) -> list[str]:
    """Where the relative search paths of the binary at `path` lead."""
    return [_from(path, entry) for entry in binary.search_paths if is_relative(entry)]


def _candidates(path: str, binary: Binary, name: str) -> list[str]:
    if binary.format == "pe" or is_relative(name):
        return [_from(path, name if is_relative(name) else f"$ORIGIN/{name}")]
    bare = name.removeprefix("@rpath/")
    return [
        posixpath.normpath(f"{directory}/{bare}") for directory in search_directories(path, binary)
    ]


def _from(path: str, relative: str) -> str:
    return posixpath.normpath(
        posixpath.join(posixpath.dirname(path), ".", *relative.split("/")[1:])
    )
