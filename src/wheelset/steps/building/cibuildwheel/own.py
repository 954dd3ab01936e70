"""The project's own cibuildwheel settings, and adding to them without losing any."""

import os
import re
import shlex
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

import bracex
import tomlkit

from wheelset.planning import validation
from wheelset.steps.building import languages
from wheelset.system import files
from wheelset.system.errors import UsageError
from wheelset.workspace.state import Workspace

_FILES = ("cibuildwheel.toml", ".cibuildwheel.toml", "pyproject.toml")


def variable(option: str, system: str = "") -> str:
    return "_".join(filter(None, ["CIBW", option.replace("-", "_"), system])).upper()


@dataclass(frozen=True)
class OwnSettings:
    """`[tool.cibuildwheel]` and the `CIBW_` variables."""

    table: dict[str, Any]

    @classmethod
    def read(cls, root: Path, config_file: str | Path | None = None) -> "OwnSettings":
        usual = filter(Path.exists, (root / name for name in _FILES))
        path = Path(config_file) if config_file else next(usual, None)
        table = validation.read_toml(path).get("tool", {}).get("cibuildwheel") if path else None
        if table is None and path and path.name != "pyproject.toml":
            raise UsageError(f"{path} has no [tool.cibuildwheel] table")
        return cls(table or {})

    @classmethod
    def of(cls, workspace: Workspace) -> "OwnSettings":
        own = cls.read(workspace.project.root, workspace.plan.scope.config_file)
        # A project with its own `before-all` has prepared its containers already.
        if not own.choice("before-all", "linux") and (
            command := languages.for_containers(workspace)
        ):
            own.table.setdefault("linux", {})["before-all"] = command
        return own

    def write(self, directory: Path, overrides: Sequence[Mapping[str, str]] = ()) -> str:
        """Write the table, with more overrides, as a config file. Returns the option for it."""
        table = self.table | {"overrides": [*self.table.get("overrides", []), *overrides]}
        path = directory / "cibuildwheel.toml"
        files.write(path, tomlkit.dumps({"tool": {"cibuildwheel": table}}).encode())
        return f"--config-file={path}"

    def rewrite(
        self, option: str, system: str, variables: dict[str, str], change: Callable[[Any], str]
    ) -> None:
        """Change each value that the table, or one of `variables`, gives an option."""
        for table in (self.table, self.table.get(system, {}), *self.table.get("overrides", [])):
            if table.get(option):
                table[option] = change(table[option])
        for name in (variable(option), variable(option, system)):
            if variables.get(name):
                variables[name] = change(variables[name])

    def mentions(self, name: str) -> bool:
        """Whether the settings name a variable. Only the build can see its value."""
        texts = [str(self.table), *(v for k, v in os.environ.items() if k.startswith("CIBW_"))]
        return any(re.search(rf"\b{name}\b", text) for text in texts)

    def names_by_path(self, name: str) -> bool:
        """Whether a variable's value in the build is a path. Containers inherit no variable."""
        texts = [str(self.table), *(v for k, v in os.environ.items() if k.startswith("CIBW_"))]
        texts += [f"{name}={os.environ.get(name)}"] * (sys.platform != "linux")
        return any(re.search(rf"""\b{name}['"]?[:=] ?\\?['"]?[^\s'"]*/""", text) for text in texts)

    def architectures(self, system: str, default: str) -> list[str]:
        """The words of the table's `archs`."""
        value = self.table.get(system, {}).get("archs") or self.table.get("archs") or default
        return re.findall(r"[^\s,]+", " ".join(_listed(value)))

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


def add_environment(
    variables: dict[str, str], system: str, values: Mapping[str, list[str]]
) -> None:
    """Set variables of the build. Each value is texts, between which the project's own value goes.

    Each text travels in a variable of its own, so that nothing reads it as shell code.
    """
    carriers: list[str] = []

    def carried(text: str) -> str:
        if not text:
            return ""
        carriers.append(f"WHEELSET_TEXT_{len(carriers)}")
        variables[carriers[-1]] = text
        return f"${{{carriers[-1]}}}"

    assignments = []
    for name, parts in values.items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise UsageError(f"cibuildwheel cannot set a variable named {name!r}")
        joined = f"${{{name}}}".join(map(carried, parts))
        assignments.append(f'{name}="{joined}"')
    append(variables, "environment", system, " ".join(assignments))
    if system == "linux":
        append(variables, "environment-pass", "linux", " ".join(carriers))


def chainable(command: str | list[str], system: str) -> str:
    """A command after which `&& more` runs, though it end in a newline, a comment or `;`."""
    text = " && ".join(_listed(command)).strip()
    return text if system == "windows" else f"(\n{text or 'true'}\n)"


def _selects(override: Mapping[str, Any], identifier: str) -> bool:
    patterns = " ".join(_listed(override.get("select", []))).split()
    return any(fnmatch(identifier, each) for pattern in patterns for each in bracex.expand(pattern))


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
