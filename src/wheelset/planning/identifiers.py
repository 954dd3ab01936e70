"""cibuildwheel's build identifiers, such as `cp312-manylinux_x86_64`: a Python, and a tag."""

import re
from collections.abc import Iterable, Sequence

from wheelset.planning.catalogue.platforms import Platform, machine

OLDEST = "oldest"
"""In a list of Pythons: the first that is selected for each platform."""

_SYSTEMS = {"manylinux": "linux", "musllinux": "linux", "macosx": "macos", "win": "windows"}
_WINDOWS = {"win32": "x86", "win_amd64": "AMD64", "win_arm64": "ARM64"}
# For the tags that no platform of the catalogue has, the platform whose runner builds them.
_BUILT_ON = {
    "manylinux_armv7l": "linux-aarch64",
    "musllinux_armv7l": "musllinux-aarch64",
    "manylinux": "linux-x86_64",
    "musllinux": "musllinux-x86_64",
    "win32": "windows-x86_64",
    "macosx": "macos-aarch64",
    "ios": "macos-aarch64",
}
_EMULATED = ("ppc64le", "s390x", "riscv64")


def tag(identifier: str) -> str:
    return identifier.partition("-")[2]


def tag_of(platform: Platform) -> str:
    libc = "musllinux" if platform.musl else "manylinux"
    prefix = {"linux": libc, "macos": "macosx", "windows": "win"}[platform.os]
    return f"{prefix}_{machine(platform.os, platform.arch).lower()}"


def system(tag: str) -> str:
    """cibuildwheel's `--platform` for a tag."""
    prefix = tag.partition("_")[0].removesuffix("32")
    return _SYSTEMS.get(prefix, prefix)


def architecture(tag: str) -> str:
    """cibuildwheel's `--archs` for a tag."""
    return _WINDOWS.get(tag) or tag.partition("_")[2]


def built_on(tag: str) -> str:
    return _BUILT_ON.get(tag) or _BUILT_ON.get(tag.partition("_")[0], "linux-x86_64")


def is_emulated(tag: str) -> bool:
    """Whether the runner of `built_on` needs QEMU for it."""
    return architecture(tag) in _EMULATED


def cpython(identifier: str) -> tuple[int, int] | None:
    """The version, unless it is another implementation."""
    found = re.match(r"cp(\d)(\d+)", identifier)
    return (int(found[1]), int(found[2])) if found else None


def is_covered(python_api: str | None, identifier: str) -> bool:
    """Whether this Python can install a wheel for `python_api`, such as `py3` or `cp39`."""
    if not python_api or python_api.startswith("py"):
        return bool(python_api)
    oldest, version = cpython(python_api), cpython(identifier)
    has_stable_abi = not identifier.partition("-")[0].endswith("t")
    return bool(oldest and version and has_stable_abi and version >= oldest)


def narrowed(identifiers: Iterable[str], pythons: Sequence[str]) -> tuple[str, ...]:
    """Those of one tag that are for any of `pythons`, such as `3.14t`. None means all."""
    wanted = tuple(f"cp{each.replace('.', '')}-" for each in pythons)
    return tuple(
        each
        for index, each in enumerate(identifiers)
        if not pythons or each.startswith(wanted) or (OLDEST in pythons and index == 0)
    )
