"""The project's own cibuildwheel settings, and adding to them without losing any."""

import os
import shlex
from collections.abc import Mapping
from fnmatch import fnmatch
from typing import Any

import bracex

from wheelset.planning import validation
from wheelset.planning.project import Project

_FILES = ("cibuildwheel.toml", ".cibuildwheel.toml", "pyproject.toml")


def variable(option: str, system: str = "") -> str:
    return "_".join(filter(None, ["CIBW", option.replace("-", "_"), system])).upper()


class OwnSettings:
    """`[tool.cibuildwheel]` and the `CIBW_` variables."""

    def __init__(self, project: Project) -> None:
        path = next(path for name in _FILES if (path := project.root / name).exists())
        self.table: dict[str, Any] = (
            validation.read_toml(path).get("tool", {}).get("cibuildwheel", {})
        )

    def choice(self, option: str, system: str, identifier: str = "") -> str:
        """An option of the form `name; key: words`, which cibuildwheel cannot append to."""
        overrides = [o for o in self.table.get("overrides", []) if _selects(o, identifier)]
        tables = [self.table, self.table.get(system, {}), *overrides]
        values = [table.get(option) for table in tables]
        values += [os.environ.get(variable(option, suffix)) for suffix in ("", system)]
        value = next(filter(None, reversed(values)), "")
        if not isinstance(value, dict):
            return str(value)
        fields = {key: shlex.join(map(str, _listed(words))) for key, words in value.items()}
        name = str(value.get("name", ""))
        return "; ".join([name, *(f"{key}: {fields[key]}" for key in fields if key != "name")])


def append(
    variables: dict[str, str], option: str, system: str, text: str, joint: str = " "
) -> None:
    """Have cibuildwheel add `text` to whatever value the project gives an option."""
    name = variable(option, system)
    if earlier := variables.get(name):
        variables[name] = f"{earlier}{joint}{text}"
        return
    variables[name] = text
    rule = f"{option}-{system}: append" if system else f"{option}: append"
    variables["CIBW_INHERIT"] = "; ".join(filter(None, [variables.get("CIBW_INHERIT"), rule]))


def _selects(override: Mapping[str, Any], identifier: str) -> bool:
    patterns = " ".join(_listed(override.get("select", []))).split()
    return any(fnmatch(identifier, each) for pattern in patterns for each in bracex.expand(pattern))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
