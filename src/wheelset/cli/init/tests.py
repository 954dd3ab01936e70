"""Finding a project's test command, and what it needs."""

import ast
import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelset.cli.init.setup_script import SetupScript
from wheelset.planning.project import Project

_USUAL = ("test", "tests", "testing")
# A name is taken from an import only where it is sure to be that project's on PyPI.
_WELL_KNOWN = {
    **{name: name for name in ("numpy", "scipy", "pandas", "hypothesis", "psutil", "pytz")},
    **{name: name for name in ("setuptools", "packaging", "mock", "six", "typing_extensions")},
    "PIL": "pillow",
    "yaml": "pyyaml",
    "dateutil": "python-dateutil",
}
_PLUGINS = {
    "pytest-cov": r"--(no-)?cov\b",
    "pytest-xdist": r"[\s'=]-n\b|--numprocesses|--dist\b",
    "pytest-timeout": r"(?<!\w)timeout\b",
    "pytest-asyncio": r"asyncio[-_]mode|mark\.asyncio",
    "pytest-benchmark": r"--benchmark-|mark\.benchmark",
}


@dataclass(frozen=True)
class Tests:
    command: str | None = None
    requires: tuple[str, ...] = ()
    obstacle: str | None = None
    """Why the command cannot work as it is."""


def find(project: Project, paths: list[str], package: str | None) -> Tests:
    """The command that cibuildwheel is told to run, or else pytest on the directory of tests."""
    settings = project.pyproject.get("tool", {}).get("cibuildwheel", {})

    def listed(key: str) -> list[str]:
        value = settings.get(key, [])
        words = shlex.split(value) if isinstance(value, str) else list(value)
        return words if key == "test-requires" else ",".join(words).split(",")

    command = settings.get("test-command")
    if isinstance(command, list):
        command = " && ".join(command)
    usual = () if command else _USUAL
    extras = project.pyproject.get("project", {}).get("optional-dependencies", {})
    groups = project.pyproject.get("dependency-groups", {})
    script = SetupScript(project.root)
    lines = [
        *listed("test-requires"),
        *(each for name in (*listed("test-extras"), *usual) for each in extras.get(name, [])),
        *_in_groups(groups, [*listed("test-groups"), *usual]),
        *(script.test_requirements() if usual else []),
    ]
    requires = list(dict.fromkeys(_requirements(project, extras, lines, project.root, set())))
    if command:
        # cibuildwheel runs the command among copies of `test-sources`.
        command = f"cd {{project}} && {command}" if "test-sources" in settings else command
        return Tests(command.replace("{package}", "{project}"), tuple(requires))

    for directory in ("tests", "test"):
        pattern = re.compile(rf"{directory}/(.*/)?(test_\w*|\w*_test|conftest)\.py")
        if own := [path for path in paths if pattern.fullmatch(path)]:
            needed = project.pyproject.get("project", {}).get("dependencies", [])
            named = {*_names([*requires, *needed, *script.listed("install_requires")])}
            local = {part.partition(".")[0] for path in paths for part in path.split("/")}
            local |= {*sys.stdlib_module_names, (package or "").partition(".")[0]}
            imported = {"pytest", *(name for path in own for name in _imports(project.root / path))}
            missing = sorted(
                n for n in imported - local if not any(canonicalize_name(n) in r for r in named)
            )
            known = _WELL_KNOWN | {"pytest": "pytest"}
            requires += [
                known[n] for n in missing if n in known and canonicalize_name(known[n]) not in named
            ]
            if "pytest" not in {*_names(requires)}:
                requires.append("pytest")
            requires += [each for each in _plugins(project, own) if each not in {*_names(requires)}]
            unknown = ", ".join(name for name in missing if name not in known)
            obstacle = f"The tests import {unknown}, which nothing provides." if unknown else None
            return Tests(f"pytest {{project}}/{directory}", tuple(requires), obstacle)
    return Tests()


def _plugins(project: Project, tests: list[str]) -> list[str]:
    """pytest stops at an option or a mark that belongs to a missing plug-in."""
    paths = (project.root / name for name in ("pytest.ini", "tox.ini", "setup.cfg"))
    texts = [path.read_text("utf-8", "replace") for path in paths if path.is_file()]
    settings = re.findall(r"(?ms)^\[(?:tool:)?pytest\](.*?)(?=^\[|\Z)", "\n".join(texts))
    settings.append(repr(project.pyproject.get("tool", {}).get("pytest", {})))
    sources = [(project.root / path).read_text("utf-8", "replace") for path in tests]
    settings += re.findall(r"pytest\.mark\.\w+", " ".join(sources))
    return [name for name, sign in _PLUGINS.items() if re.search(sign, " ".join(settings))]


def _in_groups(groups: dict[str, Any], names: list[str]) -> Iterator[str]:
    for name in names:  # the list grows by the groups that are included
        for each in groups.get(name, []):
            if isinstance(each, str):
                yield each
            elif each.get("include-group") not in names:
                names.append(each.get("include-group"))


def _requirements(
    project: Project,
    extras: dict[str, Any],
    lines: Iterable[str],
    directory: Path,
    seen: set[object],
) -> Iterator[str]:
    """Plain requirements, with those behind `-r FILE` and behind the project's own extras."""
    pending = iter(lines)
    for line in pending:
        if option := re.fullmatch(r"(?:-r|--requirement)[ =]*(.*)", line):
            name = re.sub(r"\{(project|package)\}/", "", option[1] or next(pending, ""))
            if (path := (directory / name).resolve()).is_file() and path not in seen:
                seen.add(path)
                text = path.read_text("utf-8-sig", "replace")
                own = re.sub(r"(?m)(^|\s)#.*|\\$|--hash[= ]\S+", "", text).splitlines()
                yield from _requirements(project, extras, map(str.strip, own), path.parent, seen)
        elif re.fullmatch(r"-[cefi]|--(constraint|(extra-)?index-url|(only|no)-binary)", line):
            next(pending, None)
        elif requirement := _parsed(line):
            if canonicalize_name(requirement.name) != canonicalize_name(project.name):
                yield line
                continue
            more = [
                each for name in sorted(requirement.extras - seen) for each in extras.get(name, [])
            ]
            seen |= requirement.extras
            yield from _requirements(project, extras, more, directory, seen)


def _parsed(line: str) -> Requirement | None:
    try:
        return Requirement(line)
    except InvalidRequirement:
        return None


def _names(requirements: Iterable[str]) -> Iterator[str]:
    return (canonicalize_name(each.name) for each in map(_parsed, requirements) if each)


def _imports(path: Path) -> Iterator[str]:
    """The top-level names that a file imports whatever happens."""
    try:
        body = ast.parse(path.read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        return
    for node in body:
        if isinstance(node, ast.Import):
            yield from (each.name.partition(".")[0] for each in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield (node.module or "").partition(".")[0]
