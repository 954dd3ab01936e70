"""The project's source: which files it is, their hash, and a private copy to build in."""

import codecs
import logging
import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch, translate
from functools import cached_property
from pathlib import Path, PurePath

from wheelset.planning.build_backends import names_in
from wheelset.planning.project import Project
from wheelset.system import files
from wheelset.workspace import git, mirror

log = logging.getLogger(__name__)

_TOOL_DIRECTORIES = {".git", ".hg", ".nox", ".tox", ".hypothesis", "__pycache__", "_skbuild"}
_GENERATED_MARKERS = {"CACHEDIR.TAG", "CMakeCache.txt", "meson-private", "pyvenv.cfg"}
# setuptools would take the objects in these for up to date, and compile nothing.
_SETUPTOOLS_OUTPUT = ("lib.*", "temp.*", "bdist.*")
# What an earlier build in place leaves. make would take it for up to date at every level.
_COMPILED = re.compile(r"\.(o|obj|a|lib|pyc|pyd|dll|dylib|so(\.\d+)*)$")
_BUILD_FILES = [
    *["CMakeLists.txt", "*.cmake", "CMakePresets.json", "meson.build", "meson.options"],
    *["setup.py", "setup.cfg", "pyproject.toml", "*build*.py", "*backend.py", "*build*.sh"],
    *["[Mm]akefile*", "GNUmakefile", "*.mk", "configure.ac", "*.bazel", "*.vcxproj"],
    *["build.rs", "config.toml"],
]
_BUILD_FILE = re.compile("|".join(map(translate, _BUILD_FILES)))
_C_SOURCE = re.compile(r"\.(c|cc|cpp|cxx|cu|cuh|h|hh|hpp|hxx|inl|pyx|pxd)$")
_INCLUDE = re.compile(rb"""(?:#[ \t]*include|extern from)[ \t]*[<"']([\w./+-]+)""")
# Build requirements that ask git for a version or a list of files, even from a subdirectory.
_READS_GIT = re.compile("scm|vcs|git|version|hatch|pdm|poetry|flit|maturin", re.IGNORECASE)


def is_build_file(path: str) -> bool:
    """Whether a file, by its name, tells how to build."""
    return bool(_BUILD_FILE.match(path.rpartition("/")[2]))


class Source:
    """What a plain build would see, less what tools have generated.

    In git that is the tracked and the unignored files, with submodules, and the ignored ones inside
    packages. Elsewhere it is every file.
    """

    def __init__(self, project: Project, outputs: Sequence[Path]) -> None:
        self._project = project
        self._outputs = {*outputs, project.root / "dist"}
        self.root = project.source_root
        self._pyproject = self._relative(project.root / "pyproject.toml")
        self._generated: dict[Path, bool] = {self.root: False}

    @cached_property
    def paths(self) -> list[str]:
        """Relative to `root`. Symbolic links count as files."""
        if self.in_git:
            found = {*self.tracked, *self._untracked}
            found.update(self._ignored_in_packages(found))
        else:
            found = set(self._walk(self.root))
        return sorted(found.union(self._included()))

    @cached_property
    def publishable(self) -> set[Path]:
        """The files that wheelset itself may put in a wheel: none that git ignores."""
        listed = [*self.tracked, *self._untracked, *self._included()] if self.in_git else self.paths
        return {self.root / path for path in listed}

    def _included(self) -> Iterator[str]:
        for pattern in self._project.config.include:
            for match in self._project.root.glob(pattern):
                path = Path(os.path.normpath(match))
                yield from self._walk(path) if path.is_dir() else [self._relative(path)]

    @cached_property
    def in_git(self) -> bool:
        return self._pyproject in {*self.tracked, *self._untracked}

    @cached_property
    def tracked(self) -> list[str]:
        return [path for each in self._repositories for path in self._listed(each, "--cached")]

    @cached_property
    def commit(self) -> str | None:
        return git.ask(self.root, "rev-parse", "--verify", "-q", "HEAD").strip() or None

    @cached_property
    def dirty(self) -> bool:
        """Whether the source is not that of `commit`."""
        return self.commit is not None and (
            not self.in_git or self._modified or bool(self._untracked)
        )

    @cached_property
    def digest(self) -> str:
        """Changes with any file's name, content or executable bit, and with what git tells."""
        return files.digest([self._history, ascii(self._identities)])  # names need not be UTF-8

    @cached_property
    def build_digest(self) -> str:
        """`digest` without wheelset's own config and the check, which no build reads."""
        check = self._project.config.check
        apart = (self._pyproject, check and os.path.relpath(self._project.root / check, self.root))
        rest = {path: each for path, each in self._identities.items() if path not in apart}
        dirty = self._modified if self._project.has_dynamic_version else None
        return files.digest([self._history, dirty, ascii(self._project.own_tables), ascii(rest)])

    @cached_property
    def build_text(self) -> str:
        """All the build files, without their comments."""
        return "\n".join(self.build_files.values())

    @cached_property
    def build_files(self) -> dict[str, str]:
        paths = (p for p in filter(is_build_file, self.paths) if (self.root / p).is_file())
        texts = {path: (self.root / path).read_text(errors="replace") for path in paths}
        texts[self._pyproject] = repr(self._project.own_tables).replace("#", "")
        return {path: re.sub(r"(?m)(^|\s)#.*", "", text) for path, text in texts.items()}

    @cached_property
    def external_headers(self) -> set[str]:
        """The headers that C, C++, CUDA and Cython files include, and the source does not have."""
        paths = (self.root / path for path in filter(_C_SOURCE.search, self.paths))
        texts = (path.read_bytes() for path in paths if path.is_file())
        included = {name.decode() for text in texts for name in _INCLUDE.findall(text)}
        own = set(map(os.path.basename, self.paths))
        return {name for name in included if os.path.basename(name) not in own}

    def copy_to(self, directory: Path) -> Path:
        """Make `directory` an exact copy. Returns the project's directory inside it."""
        top = self._top or self.root
        inside = self.root.relative_to(top)
        identities = {(inside / path).as_posix(): each for path, each in self._identities.items()}
        for path in (p / n for p in inside.parents for n in (".gitignore", ".gitmodules")):
            if (top / path).is_file():
                identities[path.as_posix()] = mirror.identify(top / path)
        mirror.update(top, identities, directory)
        if self._top:
            git.attach(top, directory, inside.as_posix() if inside.parts else "")
            for submodule in self._repositories[1:]:
                if (copy := directory / submodule.relative_to(top)).is_dir():
                    git.attach(submodule, copy)
        project = self.project_in(directory)
        pyproject = project / "pyproject.toml"
        if (content := pyproject.read_bytes()).startswith(codecs.BOM_UTF8):
            files.write(pyproject, content.removeprefix(codecs.BOM_UTF8))  # backends reject it
        return project

    def project_in(self, directory: Path) -> Path:
        """Where a copy in `directory` has the project."""
        return directory / self._project.root.relative_to(self._top or self.root)

    def root_in(self, directory: PurePath) -> PurePath:
        """Where a copy in `directory` has `root`."""
        return directory / self.root.relative_to(self._top or self.root).as_posix()

    @cached_property
    def _identities(self) -> dict[str, mirror.Identity]:
        return {path: mirror.identify(self.root / path) for path in self.paths}

    @cached_property
    def _top(self) -> Path | None:
        """The top of the repository, if the build may ask git."""
        if not (self.in_git and self.commit):
            return None
        top = Path(git.ask(self.root, "rev-parse", "--show-toplevel").rstrip("\n")).resolve()
        requires = " ".join(names_in(self._project.build_requires))
        asks = self._project.has_dynamic_version or _READS_GIT.search(requires)
        return top if top == self.root or (asks and self.root.is_relative_to(top)) else None

    @cached_property
    def _history(self) -> tuple[str | None, str] | None:
        if self._top is None:
            return None
        return self.commit, git.ask(self.root, "describe", "--tags", "--always")

    @cached_property
    def _modified(self) -> bool:
        return bool(
            git.names(self.root, "status", "--porcelain", "--untracked-files=no", "--", ".")
        )

    @cached_property
    def _repositories(self) -> list[Path]:
        """`root`, and each submodule or other repository below it."""
        found = [self.root]
        for directory in found:
            for name in git.names(
                directory, "ls-files", "--cached", "--others", "--exclude-standard"
            ):
                path = directory / name
                is_nested = not path.is_symlink() and os.path.exists(path / ".git")
                if is_nested and not self._in_generated(path.parent):
                    found.append(path)
        return found

    @cached_property
    def _untracked(self) -> list[str]:
        return [
            path
            for repository in self._repositories
            for path in self._listed(repository, "--others", "--exclude-standard")
            if not self._in_generated((self.root / path).parent) and not _is_log(self.root / path)
        ]

    def _listed(self, repository: Path, *which: str) -> Iterator[str]:
        for path in (repository / name for name in git.names(repository, "ls-files", *which)):
            if path.is_symlink() or path.is_file():
                yield self._relative(path)

    def _ignored_in_packages(self, listed: set[str]) -> Iterator[str]:
        """Generated package data is often ignored, and build backends pack it all the same."""
        packages = {(self.root / p).parent for p in listed if p.endswith("/__init__.py")}
        manifest = self._project.root / "MANIFEST.in"
        named = (
            re.findall(r"[\w.-]+", manifest.read_text(errors="replace"))
            if manifest.is_file()
            else []
        )
        which = ("--others", "--ignored", "--exclude-standard", "--directory")
        for repository in self._repositories:
            for path in (repository / name for name in git.names(repository, "ls-files", *which)):
                is_named = path.name in named and path.name not in ("build", "dist")
                if (packages.isdisjoint(path.parents) and not is_named) or self._in_generated(path):
                    continue
                is_directory = path.is_dir() and not path.is_symlink()
                for name in self._walk(path) if is_directory else [self._relative(path)]:
                    if not _COMPILED.search(name):
                        yield name
                    elif name.rpartition("/")[2].startswith("lib"):
                        log.info(
                            "%s is left out as a build output; if it is none, `include` it", name
                        )

    def _walk(self, top: Path) -> Iterator[str]:
        for entry in os.scandir(top):
            path = Path(entry.path)
            if entry.is_dir(follow_symlinks=False):
                if not self._is_generated(path):
                    yield from self._walk(path)
            elif entry.name in (".git", "CMakeCache.txt") or _is_log(path):
                continue
            elif entry.is_file() or entry.is_symlink():
                yield self._relative(path)

    def _in_generated(self, directory: Path) -> bool:
        if directory not in self._generated:
            self._generated[directory] = self._in_generated(directory.parent) or self._is_generated(
                directory
            )
        return self._generated[directory]

    def _is_generated(self, directory: Path) -> bool:
        if directory.name in _TOOL_DIRECTORIES or directory in self._outputs:
            return True
        if directory.parent.name == "build" and any(
            fnmatch(directory.name, pattern) for pattern in _SETUPTOOLS_OUTPUT
        ):
            return True
        names = os.listdir(directory) if directory.is_dir() else []
        # A build in place leaves its cache among the source.
        in_place = "CMakeLists.txt" in names or "__init__.py" in names
        return not in_place and not _GENERATED_MARKERS.isdisjoint(names)

    def _relative(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()


def _is_log(path: Path) -> bool:
    """Whether a file is a log beside the project, which may grow while the release runs."""
    return path.suffix == ".log" and (path.parent / "pyproject.toml").exists()
