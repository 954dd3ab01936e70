"""The project's source: which files it is, their hash, and a private copy to build in."""

import codecs
import os
import re
import stat
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch, translate
from functools import cached_property
from pathlib import Path

from wheelset.planning.project import Project
from wheelset.system import files, host, process
from wheelset.workspace import mirror

_LITTER = {".git", ".hg", ".nox", ".tox", ".hypothesis", "__pycache__", "_skbuild"}
_GENERATED_MARKERS = {"CACHEDIR.TAG", "CMakeCache.txt", "meson-private", "pyvenv.cfg"}
# setuptools would take the objects in these for up to date, and compile nothing.
_SETUPTOOLS_OUTPUT = ("lib.*", "temp.*", "bdist.*")
_BUILD_FILES = (
    *("CMakeLists.txt", "*.cmake", "CMakePresets.json", "meson.build", "meson.options"),
    *("setup.py", "setup.cfg", "pyproject.toml", "*build*.py", "*backend.py", "*build*.sh"),
    *("[Mm]akefile*", "GNUmakefile", "*.mk", "configure.ac", "*.bazel", "*.vcxproj"),
    *("build.rs", "config.toml"),
)
_BUILD_FILE = re.compile("|".join(map(translate, _BUILD_FILES)))


def is_build_file(path: str) -> bool:
    """Whether a file, by its name, tells how to build."""
    return bool(_BUILD_FILE.match(path.rpartition("/")[2]))


class Source:
    """What git would commit or, outside git, every file that no tool generated."""

    def __init__(self, project: Project, outputs: Sequence[Path]) -> None:
        self._project = project
        self._outputs = {*outputs, project.root / "dist"}
        self.root = project.source_root

    @cached_property
    def paths(self) -> list[str]:
        """Relative to `root`. Symbolic links count as files."""
        pyproject = (self._project.root / "pyproject.toml").relative_to(self.root).as_posix()
        listed = self._git_files(self.root)
        found = set(listed if pyproject in listed else self._walk(self.root))
        for pattern in self._project.config.include:
            for match in self._project.root.glob(pattern):
                path = Path(os.path.normpath(match))
                found.update(self._walk(path) if path.is_dir() else [self._relative(path)])
        return sorted(found)

    @cached_property
    def commit(self) -> str | None:
        return self._git(self.root, "rev-parse", "--verify", "-q", "HEAD").strip() or None

    @cached_property
    def digest(self) -> str:
        """Changes with any file's name, content or executable bit, and with what git tells."""
        tags = self._git(self.root, "describe", "--tags", "--always") if self._has_history else ""
        commit = self.commit if self._has_history else None
        return files.digest([commit, tags, ascii(self._identities)])  # names need not be UTF-8

    @cached_property
    def _identities(self) -> dict[str, str]:
        return {path: _identify(self.root / path) for path in self.paths}

    def copy_to(self, folder: Path) -> Path:
        """Make `folder` an exact copy. Returns the project's folder inside it."""
        mirror.update(self.root, self._identities, folder)
        if self._has_history:
            # Versions from git need its history. A clone, so that no build can write to the real.
            clone = folder.with_name(f"{folder.name}.clone")
            files.remove(clone)
            process.run(["git", "clone", "-q", "--shared", "--no-checkout", self.root, clone])
            (clone / ".git").rename(folder / ".git")
            clone.rmdir()
            process.run(["git", "reset", "-q", "--no-refresh", str(self.commit)], cwd=folder)
        project = folder / self._project.root.relative_to(self.root)
        pyproject = project / "pyproject.toml"
        if (content := pyproject.read_bytes()).startswith(codecs.BOM_UTF8):
            files.write(pyproject, content.removeprefix(codecs.BOM_UTF8))  # backends reject it
        return project

    @property
    def _has_history(self) -> bool:
        return (self.root / ".git").exists() and self.commit is not None

    def _git_files(self, folder: Path) -> list[str]:
        found = []
        output = self._git(folder, "ls-files", "-z", "--cached", "--others", "--exclude-standard")
        generated: dict[Path, bool] = {self.root: False}

        def is_generated(path: Path) -> bool:
            if path not in generated:
                generated[path] = is_generated(path.parent) or self._is_generated(path)
            return generated[path]

        for path in (folder / name for name in output.split("\0") if name):
            if not os.path.lexists(path) or is_generated(path.parent):
                continue
            if path.is_symlink() or not path.is_dir():
                found.append(self._relative(path))
            elif (path / ".git").exists():  # a submodule
                found += self._git_files(path)
        return found

    def _walk(self, top: Path) -> Iterator[str]:
        for entry in os.scandir(top):
            path = Path(entry.path)
            if entry.is_dir(follow_symlinks=False):
                if not self._is_generated(path):
                    yield from self._walk(path)
            elif entry.name != ".git" and (entry.is_file() or entry.is_symlink()):
                yield self._relative(path)

    def _is_generated(self, folder: Path) -> bool:
        if folder.name in _LITTER or folder in self._outputs:
            return True
        if folder.parent.name == "build" and any(
            fnmatch(folder.name, pattern) for pattern in _SETUPTOOLS_OUTPUT
        ):
            return True
        return not _GENERATED_MARKERS.isdisjoint(os.listdir(folder))

    def _relative(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    @staticmethod
    def _git(folder: Path, *arguments: str) -> str:
        """Git's answer, or nothing where there is no git or no repository."""
        if not host.which("git"):
            return ""
        result = process.run(["git", *arguments], cwd=folder, check=False, stderr=False)
        return "" if result.returncode else result.output


def _identify(path: Path) -> str:
    link = ascii(os.readlink(path)) if path.is_symlink() else ""
    if path.is_dir():
        inside = {ascii(name): files.sha256(file) for name, file in files.listing(path).items()}
        return link + files.digest(inside)
    if not path.exists():
        return link
    return f"{link}{files.sha256(path)} {path.stat().st_mode & stat.S_IXUSR}"
