"""This machine: its platform, and the programs on it."""

import os
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wheelset.shipped.loader import cpu


def platform() -> str:
    """The catalogue's name for this machine."""
    musl = cpu.system() == "linux" and "musl" in (sysconfig.get_config_var("HOST_GNU_TYPE") or "")
    return f"{'musl' if musl else ''}{cpu.system()}-{cpu.architecture()}"


def cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def tools_directory() -> Path:
    """Where `setup` puts what is not a system package. Programs go in its `bin`."""
    from platformdirs import user_cache_path

    return user_cache_path("wheelset-tools")


def search_path() -> str:
    """PATH, after what `setup` installed, and before the programs that came with wheelset."""
    directories = [
        str(tools_directory() / "bin"),
        *map(str, sorted(tools_directory().glob("*/Library/bin"))),  # conda's place on Windows
        *os.get_exec_path(),
        sysconfig.get_path("scripts"),
    ]
    return os.pathsep.join(dict.fromkeys(directories))


def which(program: str) -> str | None:
    import shutil

    return shutil.which(program, path=search_path())


def bundled(program: str) -> str:
    """A program that was installed as a dependency of wheelset, whatever is on PATH."""
    return str(Path(sysconfig.get_path("scripts"), program))


def cpu_features(known: Mapping[Any, Mapping[str, object]]) -> set[str]:
    """Those of the catalogue's features, by architecture, that this CPU has."""
    import msgspec

    rules = msgspec.to_builtins(known.get(cpu.architecture(), {}))
    return set(cpu.probe(rules)["cpu"]["features"])
