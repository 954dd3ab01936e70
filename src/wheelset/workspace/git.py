"""Asking git about the user's repository, and giving a private copy the same history."""

import os
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path

from wheelset.system import files, host, process


def ask(directory: Path, *arguments: str) -> str:
    """Git's answer, or nothing where there is no git or no repository."""
    if not host.which("git"):
        return ""
    command = ["git", "--no-optional-locks", *arguments]
    result = process.run(command, cwd=directory, check=False, stderr=False)
    return "" if result.returncode else result.output


def names(directory: Path, command: str, *arguments: str) -> list[str]:
    """The paths that a command lists."""
    return [name for name in ask(directory, command, "-z", *arguments).split("\0") if name]


def feed(directory: Path, paths: Iterable[str], *arguments: str) -> None:
    """Run a command that reads paths from its standard input."""
    with tempfile.TemporaryFile() as listed:
        listed.write(os.fsencode("".join(f"{path}\0" for path in paths)))
        listed.seek(0)
        process.run(["git", *arguments], cwd=directory, env=_environment(), stdin=listed)


def attach(repository: Path, copy: Path, inside: str = "") -> None:
    """Give `copy` the history and index of `repository`, of which it holds the directory `inside`.

    It is a clone, so that no build can write to the real one. It names no path of this machine,
    because containers cannot reach one and some projects pack `.git` into their sdist.
    """
    clone = copy.with_name(f"{copy.name}.clone")
    files.remove(clone)
    command = ["git", "clone", "-q", "--dissociate", "--no-checkout", "--config=submodule.active=."]
    command.append("--config=core.logAllRefUpdates=false")
    process.run([*command, repository, clone], env=_environment())
    process.run(["git", "config", "--unset", "remote.origin.url"], cwd=clone, env=_environment())
    (clone / ".git").rename(copy / ".git")
    clone.rmdir()
    excluded = repository / ask(repository, "rev-parse", "--git-path", "info/exclude").strip()
    if excluded.is_file():
        (copy / ".git/info").mkdir(exist_ok=True)
        shutil.copyfile(excluded, copy / ".git/info/exclude")
    staged = names(repository, "ls-files", "--stage")
    feed(copy, staged, "update-index", "-z", "--index-info")
    if inside:  # the rest must not look deleted, or a version from git would say "dirty"
        paths = (entry.partition("\t")[2] for entry in staged)
        outside = (path for path in paths if not path.startswith(f"{inside}/"))
        feed(copy, outside, "update-index", "--skip-worktree", "-z", "--stdin")


def _environment() -> dict[str, str]:
    """Inside a git hook these name the user's repository."""
    own = ("GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE")
    return {name: value for name, value in os.environ.items() if name not in own}
