"""The facts in `rules.toml`, and matching names against them and against exemptions."""

import re
import tomllib
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import msgspec

from wheelset.planning.config import Exemption
from wheelset.planning.validation import Model
from wheelset.shipped.loader.gpu.api_table import APIS
from wheelset.system import files

Names = tuple[str, ...]


class Problem(NamedTuple):
    """A broken promise of a wheel's tag."""

    rule: str
    """The name by which an exemption covers it."""
    message: str
    reason: str | None = None
    """Why it does not fail the audit."""
    undecided: bool = False


class UncheckedLibrary(Model, frozen=True, kw_only=True):
    files: Names
    reason: str


class Outside(Model, frozen=True, kw_only=True):
    redistributable: Names
    drivers: Names
    directories: Names


class Rules(Model, frozen=True, kw_only=True):
    assumed: dict[str, dict[str, Names]]
    assumed_from_macos: dict[str, Names]
    system_libraries: dict[str, Names]
    debug_runtimes: Names
    macos_symbols: Names
    outside: Outside
    runtimes: tuple[UncheckedLibrary, ...]


RULES = msgspec.convert(tomllib.loads(Path(__file__).with_suffix(".toml").read_text()), Rules)
_OF_APIS = [name for api in APIS.values() for names in api.libraries.values() for name in names]
DRIVERS = (*RULES.outside.drivers, *(re.sub(r"(?<=[._])\d+", "*", n.lower()) for n in _OF_APIS))
"""Globs, in lower case, of the libraries that only a GPU's driver can bring, in any version."""


def matches(name: str, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)


def runtime_reason(path: str) -> str | None:
    """Why the file's instructions go unchecked, if it is one of the known runtimes."""
    known = (runtime for runtime in RULES.runtimes if files.matches(path.lower(), runtime.files))
    return next((runtime.reason for runtime in known), None)


def exempting(exemptions: Iterable[Exemption], path: str, name: str) -> str | None:
    """The reason of an exemption that lists this symbol, library or search path of a file."""
    covering = (e for e in exemptions if files.matches(path, [e.file]) and matches(name, e.symbols))
    return next((exemption.reason for exemption in covering), None)


def listed(names: Sequence[str], shown: int = 5) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if names[shown:] else "")
