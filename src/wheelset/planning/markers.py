"""Environment markers (PEP 508) that tell platforms apart."""

from collections.abc import Set

from wheelset.planning.catalogue.platforms import System, machine
from wheelset.system.architectures import Arch

Place = tuple[System, Arch]

_SYS_PLATFORM = {"linux": "linux", "windows": "win32", "macos": "darwin"}


def select(wanted: Set[Place], among: Set[Place]) -> str:
    """A marker that is true in the `wanted` places, and false in the others."""
    # Linux has more architectures than any plan. Elsewhere the machine is named only if it must
    # be, since on Windows it is the hardware's even for an emulated Python.
    mixed = {"linux", *(system for system, _ in among - wanted)}
    terms = {}
    for system, arch in sorted(wanted):
        term = f'sys_platform == "{_SYS_PLATFORM[system]}"'
        if system in mixed:
            term += f' and platform_machine == "{machine(system, arch)}"'
        terms[term] = f"({term})"
    return " or ".join(terms.values() if len(terms) > 1 else terms)
