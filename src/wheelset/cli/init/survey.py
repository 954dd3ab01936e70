"""Reading a project to find out what its first config should say."""

import posixpath
from dataclasses import dataclass

from wheelset.cli.init import import_names, tests
from wheelset.workspace.state import Workspace


@dataclass(frozen=True)
class Survey:
    distribution: str
    import_name: str | None
    """None for a project of programs alone."""
    has_ggml: bool
    tests: tests.Tests


def survey(workspace: Workspace) -> Survey:
    project, paths = workspace.project, project_paths(workspace)
    package = import_names.main(project, paths)
    return Survey(
        import_names.distribution(project),
        package,
        any(posixpath.basename(path) in ("ggml.c", "ggml-cpu.c") for path in paths),
        tests.find(project, paths, package),
    )


def project_paths(workspace: Workspace) -> list[str]:
    """The project's files, relative to its directory."""
    root = workspace.project.root
    inside = (workspace.source.root / path for path in workspace.source.paths)
    return [path.relative_to(root).as_posix() for path in inside if path.is_relative_to(root)]
