"""Programs and Pythons from conda-forge, for any platform, with no conda installation."""

import shutil
import tempfile
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from wheelset.system import files, on_demand
from wheelset.system.architectures import ARCHITECTURES
from wheelset.system.errors import BuildError, UsageError

# The oldest systems that the packages must run on.
_SYSTEMS = {
    "linux": {"__unix": "0", "__linux": "4.18", "__glibc": "2.28"},
    "osx": {"__unix": "0", "__osx": "11.0"},
    "win": {"__win": "10"},
}


def subdir(system: str, arch: str) -> str:
    """Where a system's programs are."""
    if arch not in ARCHITECTURES:
        raise UsageError(f"wheelset fetches no programs for {arch}; install them yourself")
    return ARCHITECTURES[arch].conda[system]


def fetch(
    subdir: str,
    specs: Sequence[str],
    directory: Path,
    only: Sequence[str] = ("*",),
    apart: Sequence[str] = (),
) -> None:
    """Make `directory` hold the packages, and those that they need and `only` matches, or nothing.

    They are unpacked and not installed: installing for macOS takes Apple's tools, and these
    packages find their files wherever they are. Each of `apart` is resolved by itself, so it need
    not agree with `specs` on versions.
    """
    on_demand.provide_rattler()
    partial = files.empty_directory(directory.with_name(f"partial-{directory.name}"))
    for group in (*([each] for each in apart), specs):
        try:
            import asyncio  # slow to import, and every release imports this module

            asyncio.run(_unpack(subdir, group, partial, only))
        except Exception as error:  # rattler's errors have no common base
            raise BuildError(f"cannot fetch {' '.join(group)} from conda-forge: {error}") from None
    files.remove(directory)
    partial.rename(directory)


async def _unpack(subdir: str, specs: Sequence[str], directory: Path, only: Sequence[str]) -> None:
    import rattler
    from rattler.package_streaming import download_and_extract

    system = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(number), rattler.BuildString("0")
        )
        for name, number in _SYSTEMS[subdir.partition("-")[0]].items()
    ]
    subdirs = [rattler.Subdir(subdir), rattler.Subdir("noarch")]
    records = await rattler.solve(
        ["conda-forge"], specs, platforms=subdirs, virtual_packages=system
    )
    client = rattler.Client()
    for record in records:
        if not any(fnmatchcase(record.name.normalized, glob) for glob in only):
            continue
        with tempfile.TemporaryDirectory(dir=directory.parent) as unpacked:
            digest, _ = await download_and_extract(
                client, record.url, Path(unpacked), record.sha256
            )
            if digest != record.sha256:
                raise BuildError(f"{record.url} does not have the checksum that its channel lists")
            shutil.rmtree(f"{unpacked}/info")
            _move_into(Path(unpacked), directory)


def _move_into(source: Path, directory: Path) -> None:
    for path in source.iterdir():
        target = directory / path.name
        if not target.is_dir():
            path.replace(target)
        elif not path.is_symlink():
            _move_into(path, target)
