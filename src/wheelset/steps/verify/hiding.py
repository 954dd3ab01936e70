"""Keeping what users will not have out of a wheel's reach: build directories, test packages."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from wheelset.system import files


@contextmanager
def moved_away(paths: Sequence[Path], stash: Path) -> Iterator[None]:
    """Move files and directories into `stash` for a while. Their names must differ."""

    def restore() -> None:
        for path in paths:
            if (stash / path.name).exists() and not path.exists():
                (stash / path.name).rename(path)
        files.remove(stash)

    restore()  # a run that was killed left them there
    stash.mkdir(parents=True)
    try:
        for path in filter(Path.exists, paths):
            path.rename(stash / path.name)
        yield
    finally:
        restore()
