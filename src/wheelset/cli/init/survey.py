"""Reading a project to find out what its first config should say."""

import posixpath
import re
from dataclasses import dataclass

from wheelset.cli.init import import_names
from wheelset.cli.init.setup_script import SetupScript
from wheelset.planning.project import Project
from wheelset.workspace.state import Workspace


@dataclass(frozen=True)
class Survey:
    distribution: str
    import_name: str | None
    """None for a project of programs alone."""
    has_ggml: bool
    test: str | None
    test_requires: list[str]


def survey(workspace: Workspace) -> Survey:
    project, paths = workspace.project, project_paths(workspace)
    test, requires = _tests(project, paths)
    return Survey(
        import_names.distribution(project),
        import_names.main(project, paths),
        any(posixpath.basename(path) in ("ggml.c", "ggml-cpu.c") for path in paths),
        test,
        requires,
    )


def project_paths(workspace: Workspace) -> list[str]:
    """The project's files, relative to its folder."""
    root = workspace.project.root
    inside = (workspace.source.root / path for path in workspace.source.paths)
    return [path.relative_to(root).as_posix() for path in inside if path.is_relative_to(root)]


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
    requires += SetupScript(project.root).test_requirements() if usual else []
    requires = [each for each in requires if isinstance(each, str)]

    if command:
        return command.replace("{package}", "{project}"), list(dict.fromkeys(requires))
    for folder in ("tests", "test"):
        if any(re.fullmatch(rf"{folder}/(.*/)?(test_\w*|\w*_test)\.py", path) for path in paths):
            if not any(re.match(r"pytest(?![\w-])", each) for each in requires):
                requires.append("pytest")
            return f"pytest {{project}}/{folder}", list(dict.fromkeys(requires))
    return None, []
