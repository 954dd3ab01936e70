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
import pyproject_hooks

from wheelset.steps.building import reads
from wheelset.steps.building.options import Settings
from wheelset.system import files, host, process
from wheelset.system.environments import Environment
from wheelset.system.errors import BuildError, UsageError
from wheelset.workspace import mirror
from wheelset.workspace.recipe import Buildable, Pins
from wheelset.workspace.source import Source
from wheelset.workspace.work import Work

log = logging.getLogger(__name__)

Distribution = Literal["wheel", "sdist"]

_ERROR = re.compile(r"\berror\b[^:=]{0,12}:|CMake Error|ERROR:|undefined reference")
_NO_COMPILER = re.compile(
    r"Unknown compiler\(s\)|No CMAKE_\w+_COMPILER could be found"
    r"|(gfortran|cargo|rustc): (command )?not found"
)


class BuildBackend:
    """The backend, in a fresh copy of the source."""

    def __init__(
        self, project: Buildable, source: Source, work: Work, sdist: Path | None, pins: Pins
    ) -> None:
        self._project, self._original, self._work, self._pins = project, source, work, pins
        self.source = copy_source(source, work, sdist)
        self.output = ""
        """What the last hook printed."""
        self.build_directory = files.empty_directory(work.objects)
        self.environment = Environment(work.requirements / pins.directory)
        self._variables: Mapping[str, str] = {}
        self._trace = work.own / "trace"
        self._trace.unlink(missing_ok=True)
        try:
            self._builder = build.ProjectBuilder(
                self.source, str(self.environment.python), self._run
            )
        except build.BuildException as error:
            if sdist:  # it may lack a file that the project has, such as its own build backend
                raise BuildError(f"{sdist.name}: {error}") from None
            raise UsageError(f"{project.root}: {error}") from None

    @property
    def search_path(self) -> str:
        return os.pathsep.join([str(self.environment.scripts), host.search_path()])

    def build(
        self,
        kind: Distribution,
        out: Path,
        variables: Mapping[str, str],
        settings: Settings,
        is_variant: bool = False,
    ) -> Path:
        # A variant is rebuilt when the ordinary wheel changes, and makes the same tests as that.
        self._variables, self._traces_stat = variables, not is_variant
        with warnings.catch_warnings(record=True) as raised:  # the backend's, passed on to us
            try:
                self._install_requirements(kind, settings)
                return Path(self._builder.build(kind, out, settings))
            except build.BuildBackendException as error:
                failure = UsageError if isinstance(error.exception, UsageError) else BuildError
                raise failure(str(error.exception)) from None
            finally:
                for warning in raised:
                    log.debug("warning: %s", warning.message)

    def read(self) -> tuple[list[str] | None, set[Path]]:
        """What the hooks read from outside, if that is known, and what they read of the source."""
        work, copy = self._work, Path(self._original.root_in(self._work.source_copy))
        own = [work.shared, work.requirements, self._variables.get("CCACHE_DIR", work.shared)]
        own.append(Path(pyproject_hooks.__file__).parent)  # it calls the backend for us
        paths = reads.paths(self._trace)
        paths = paths and [path.removeprefix(str(work.program_links)) for path in paths]
        inside = (Path(p).relative_to(copy) for p in paths or () if p.startswith(f"{copy}/"))
        return paths and reads.outside(paths, own), {self._original.root / each for each in inside}

    def requirement_versions(self) -> dict[str, str]:
        sites = [str(path) for path in self.environment.root.glob("[lL]ib/**/site-packages")]
        found = {each.name: each.version for each in metadata.distributions(path=sites)}
        settings = (self.environment.root / "pyvenv.cfg").read_text(encoding="utf-8")
        python = re.findall(r"(?m)^version = (.+)", settings)[0]
        return {"python": python, **dict(sorted(found.items()))}

    def _install_requirements(self, kind: Distribution, settings: Settings) -> None:
        """Once for all variants, and again only when the project may ask for something else."""
        requires = sorted(self._builder.build_system_requires)
        root = self.environment.root
        pip = {name: value for name, value in os.environ.items() if name.startswith("PIP_")}
        constraints = [files.sha256(Path(p)) for p in pip.values() if os.path.isfile(p)]
        key = [requires, os.path.realpath(sys.executable), root, ascii(pip), constraints]
        made = root / f"made-{files.digest(key)}"
        if not made.exists():
            self.environment.create()
            self._install(requires)
            made.touch()
        scripts = [self.source / name for name in ("pyproject.toml", "setup.py", "setup.cfg")]
        hashes = [files.sha256(path) for path in scripts if path.exists()]
        # What one variant asks for another may not, as with a GPU backend's compiler.
        environment = ascii(sorted(self._variables.items()))
        asked = root / f"{kind}-{files.digest([hashes, settings, environment])}"
        if not asked.exists():
            self._install(sorted(self._builder.get_requires_for_build(kind, settings)))
            asked.touch()

    def _install(self, requirements: list[str]) -> None:
        if requirements:
            words = ["install", "--no-compile", "--", *requirements, *self._pins.requirements]
            self.environment.pip(*words, variables=dict(self._pins.variables))

    def _run(
        self,
        cmd: Sequence[str],
        cwd: str | None = None,
        extra_environ: Mapping[str, str] | None = None,
    ) -> None:
        variables = {
            **self._variables,
            "PWD": str(self.source),  # for make, which does not set it
            # The copy may lie inside the user's repository, which is not the copy's.
            "GIT_CEILING_DIRECTORIES": str(self._work.shared),
            **(extra_environ or {}),
        }
        variables.pop("PYTHONDONTWRITEBYTECODE", None)
        command = reads.traced(cmd, self._trace, self._traces_stat)
        result = process.run(command, cwd=self.source, env=variables, check=False)
        self.output = result.output
        if result.returncode:
            real = result.output.replace(str(self.source), str(self._project.root))
            failure = f"the build failed:\n{excerpt(real)}"
            if _NO_COMPILER.search(real):
                raise UsageError(
                    f"{failure}\nThe build needs a compiler that is not on PATH; "
                    "`wheelset setup` installs Fortran and Rust."
                )
            raise BuildError(failure + self._hint(real))

    def _hint(self, output: str) -> str:
        project = self._project
        if absent := re.search(r"(?m)([\w.+-]+): (?:command )?not found$", output):
            return f"\nThe build needs {absent[1]}, which is not on PATH."
        is_missing = re.search("No such file|not found|does not exist|doesn't match", output)
        reads_above = re.search(r"\.\.[/\\]", self._original.build_text + output)
        if is_missing and reads_above and project.source_root == project.root:
            return "\nIf the build reads files above the project's directory, set `source-root`."
        return ""


@contextmanager
def fresh(
    project: Buildable, source: Source, work: Work, sdist: Path | None, pins: Pins
) -> Iterator[BuildBackend]:
    """One build at a time: all use the same paths, which is what lets them share compiled code."""
    with work.locked("compiler", quiet=True):
        yield BuildBackend(project, source, work, sdist, pins)


def copy_source(source: Source, work: Work, sdist: Path | None) -> Path:
    """Put the source, or an unpacked sdist, where builds see it. Returns the project's root."""
    if sdist is None:
        return source.copy_to(work.source_copy)
    project = source.project_in(work.source_copy)
    inside = project.relative_to(work.source_copy)
    moved = sdist.with_name("tree") / inside
    moved.parent.mkdir(parents=True, exist_ok=True)
    sdist.rename(moved)
    tree = sdist.with_name("tree")
    identities = {name: mirror.identify(path) for name, path in files.listing(tree).items()}
    mirror.update(tree, identities, work.source_copy)
    moved.rename(sdist)
    files.remove(tree)
    return project


def excerpt(output: str) -> str:
    """The first error in a build's output with what follows it or, failing that, the end."""
    lines = [line if len(line) <= 400 else f"{line[:400]} ..." for line in output.splitlines()]
    first = next((i for i, line in enumerate(lines) if _ERROR.search(line)), None)
    shown = lines[-25:] if first is None else lines[max(first - 2, 0) : first + 15]
    return "\n".join(f"  | {line}" for line in shown)
