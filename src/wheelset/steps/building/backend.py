"""Calling the project's PEP 517 backend on a private copy, with shared build requirements."""

import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import Literal

import build

from wheelset.steps.building.options import Settings
from wheelset.system import files, host, process
from wheelset.system.environments import Environment, clean_variables
from wheelset.system.errors import BuildError, UsageError
from wheelset.workspace.state import Workspace

log = logging.getLogger(__name__)

Distribution = Literal["wheel", "sdist"]

_ERROR = re.compile(r"\berror\b[^:=]{0,12}:|CMake Error|ERROR:|undefined reference")


class Backend:
    """The backend, in a fresh copy of the source."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self.source = workspace.source.copy_to(workspace.source_copy)
        self.build_folder = files.empty_folder(workspace.work / "objects")
        self.environment = Environment(workspace.work / "requirements")
        self._variables: Mapping[str, str] = {}
        try:
            self._builder = build.ProjectBuilder(
                self.source, str(self.environment.python), self._run
            )
        except build.BuildException as error:
            raise UsageError(f"{workspace.project.root}: {error}") from None

    @property
    def search_path(self) -> str:
        return os.pathsep.join([str(self.environment.scripts), host.search_path()])

    def build(
        self, kind: Distribution, out: Path, variables: Mapping[str, str], settings: Settings
    ) -> Path:
        self._variables = variables
        with warnings.catch_warnings(record=True) as raised:  # the backend's, passed on to us
            try:
                self._install_requirements(kind, settings)
                return Path(self._builder.build(kind, out, settings))
            except build.BuildBackendException as error:
                raise BuildError(str(error.exception)) from None
            finally:
                for warning in raised:
                    log.debug("warning: %s", warning.message)

    def requirement_versions(self) -> dict[str, str]:
        sites = [str(path) for path in self.environment.root.glob("[lL]ib/**/site-packages")]
        found = {each.name: each.version for each in metadata.distributions(path=sites)}
        return {"python": sys.version.split()[0], **dict(sorted(found.items()))}

    def _install_requirements(self, kind: Distribution, settings: Settings) -> None:
        """Once for all variants, and again only when the project may ask for something else."""
        requires = sorted(self._builder.build_system_requires)
        root = self.environment.root
        made = root / f"made-{files.digest([requires, os.path.realpath(sys.executable), root])}"
        if not made.exists():
            self.environment.create()
            self._install(requires)
            made.touch()
        scripts = [self.source / name for name in ("pyproject.toml", "setup.py", "setup.cfg")]
        asked = root / f"{kind}-{files.digest([files.sha256(p) for p in scripts if p.exists()])}"
        if not asked.exists():
            self._install(sorted(self._builder.get_requires_for_build(kind, settings)))
            asked.touch()

    def _install(self, requirements: list[str]) -> None:
        if requirements:
            self.environment.pip("install", "--no-compile", "--", *requirements)

    def _run(
        self,
        cmd: Sequence[str],
        cwd: str | None = None,
        extra_environ: Mapping[str, str] | None = None,
    ) -> None:
        variables = {
            "CMAKE_BUILD_PARALLEL_LEVEL": str(host.cores() + 1),  # Makefiles default to one job
            **clean_variables(),
            "PATH": self.search_path,
            # The copy may lie inside the user's repository, which is not the copy's.
            "GIT_CEILING_DIRECTORIES": str(self._workspace.work),
            "PYTHONHASHSEED": "0",
            **self._variables,
            **(extra_environ or {}),
        }
        variables.pop("PYTHONDONTWRITEBYTECODE", None)
        result = process.run(cmd, cwd=self.source, env=variables, check=False)
        if result.returncode:
            real = result.output.replace(str(self.source), str(self._workspace.project.root))
            raise BuildError(f"the build failed:\n{excerpt(real)}")


@contextmanager
def fresh(workspace: Workspace) -> Iterator[Backend]:
    """One build at a time: all use the same paths, which is what lets them share compiled code."""
    with workspace.locked("compiler", quiet=True):
        yield Backend(workspace)


def excerpt(output: str) -> str:
    """The first error in a build's output with what follows it or, failing that, the end."""
    lines = [line if len(line) <= 400 else f"{line[:400]} ..." for line in output.splitlines()]
    first = next((i for i, line in enumerate(lines) if _ERROR.search(line)), None)
    shown = lines[-25:] if first is None else lines[max(first - 2, 0) : first + 15]
    return "\n".join(f"  | {line}" for line in shown)
