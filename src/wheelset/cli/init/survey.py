"""Reading a project to find out what its first config should say."""

import posixpath
import re
from dataclasses import dataclass

from packaging.utils import canonicalize_name

from wheelset.planning.project import Project

_NOT_THE_PACKAGE = re.compile(
    r"(^|/)(tests?|docs?|examples?|benchmarks?|scripts|tools|vendor|third.?party|extern\w*)/"
)


@dataclass(frozen=True)
class Survey:
    import_name: str
    has_ggml: bool
    test: str | None
    test_requires: list[str]


def survey(project: Project, paths: list[str]) -> Survey:
    """`paths` are the project's files, relative to its folder."""
    test, requires = _tests(project, paths)
    has_ggml = any(posixpath.basename(path) in ("ggml.c", "ggml-cpu.c") for path in paths)
    return Survey(project.config.package or _import_name(project, paths), has_ggml, test, requires)


def _import_name(project: Project, paths: list[str]) -> str:
    own = canonicalize_name(project.name).replace("-", "_")
    folders = {
        posixpath.dirname(p) for p in paths if posixpath.basename(p).startswith("__init__.py")
    }
    outermost = [
        folder
        for folder in sorted(folders, key=lambda folder: (folder.count("/"), folder))
        if posixpath.dirname(folder) not in folders and not _NOT_THE_PACKAGE.search(f"{folder}/")
    ]
    names = [name for name in map(posixpath.basename, outermost) if name.isidentifier()]
    return next((name for name in names if name.lower() == own), names[0] if names else own)


def _tests(project: Project, paths: list[str]) -> tuple[str | None, list[str]]:
    """The command that cibuildwheel is told to run, or else pytest on the folder of tests."""
    settings = project.pyproject.get("tool", {}).get("cibuildwheel", {})
    extras = project.pyproject.get("project", {}).get("optional-dependencies", {})
    groups = project.pyproject.get("dependency-groups", {})

    def listed(key: str) -> list[str]:
        value = settings.get(key, [])
        return value.replace(",", " ").split() if isinstance(value, str) else list(value)

    requires = listed("test-requires")
    command = settings.get("test-command")
    if isinstance(command, list):
        command = command[0] if len(command) == 1 else None
    usual = [] if command else ["test", "tests"]
    requires += [each for name in listed("test-extras") + usual for each in extras.get(name, [])]
    requires += [each for name in listed("test-groups") + usual for each in groups.get(name, [])]
    requires = [each for each in requires if isinstance(each, str)]

    if command:
        return command.replace("{package}", "{project}"), list(dict.fromkeys(requires))
    for folder in ("tests", "test"):
        if any(re.fullmatch(rf"{folder}/(.*/)?(test_\w*|\w*_test)\.py", path) for path in paths):
            if not any(re.match(r"pytest(?![\w-])", each) for each in requires):
                requires.append("pytest")
            return f"pytest {{project}}/{folder}", list(dict.fromkeys(requires))
    return None, []
