"""Writing `dist/`. Everything is made elsewhere first, so a failure leaves the old one whole."""

import contextlib
import shutil
import signal
import threading
from collections.abc import Iterator, Mapping, Set
from pathlib import Path

from wheelset.formats import release_json
from wheelset.formats.release_json import Release
from wheelset.steps.gate import index, report
from wheelset.system import files
from wheelset.system.errors import GateError, UsageError

_PARTIAL = ".partial"


def write_reports(directory: Path, release: Release) -> Path:
    """Write the record and its renderings. Returns the page."""
    for name, content in _reports(release).items():
        files.write(directory / name, content)
    return directory / "report.html"


def replace(
    dist: Path,
    release: Release,
    sources: Mapping[str, Path],
    scratch: Path,
    spared: Set[str] = frozenset(),
) -> None:
    """Put a release in place of the last one. The `spared` files stay, as do those not of it."""
    staging = files.empty_directory(scratch)
    for artifact in release.artifacts:
        current, staged = dist / artifact.path, staging / artifact.path
        if not current.is_file() or files.sha256(current) != artifact.sha256:
            staged.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(sources[artifact.path], staged)
            if files.sha256(staged) != artifact.sha256:
                raise GateError(f"{artifact.path} changed after it was tested")
    sums = "".join(f"{each.sha256}  {each.path}\n" for each in release.artifacts)
    written = {"SHA256SUMS": sums.encode(), **index.pages(release, sources), **_reports(release)}
    for name, content in written.items():
        files.write(staging / name, content)

    current_names = {*written, *(artifact.path for artifact in release.artifacts)}
    outdated = _own_files(dist) - current_names - spared
    # The record goes last: until then, nothing claims that the new files are a release.
    names = sorted(files.listing(staging), key=lambda name: name == release_json.FILENAME)
    incoming = files.empty_directory(dist / _PARTIAL)
    try:
        for number, name in enumerate(names):  # this copies only if dist is another file system
            shutil.move(staging / name, incoming / str(number))
            (dist / name).parent.mkdir(parents=True, exist_ok=True)
        with _uninterrupted():
            for number, name in enumerate(names):
                (incoming / str(number)).replace(dist / name)
            for name in outdated:
                (dist / name).unlink(missing_ok=True)
                with contextlib.suppress(OSError):
                    (dist / name).parent.rmdir()
    finally:
        files.remove(incoming)
        files.remove(staging)


def _reports(release: Release) -> dict[str, bytes]:
    return {
        "report.html": report.html(release).encode(),
        "summary.md": report.markdown(release).encode(),
        release_json.FILENAME: files.to_json(release),
    }


def last_release(dist: Path) -> Release | None:
    try:
        return release_json.read(dist)
    except UsageError:
        return None


def _own_files(dist: Path) -> set[str]:
    """The files in `dist` that the last release put there."""
    last = last_release(dist)
    artifacts = last.artifacts if last else []
    ours = {path for each in artifacts for path in (each.path, index.page_of(each.project))}
    return ours.intersection(files.listing(dist))


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Hold Ctrl-C and SIGTERM back for the moment that the renames take."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    held: list[int] = []
    handlers = {
        number: signal.signal(number, lambda caught, _: held.append(caught))
        for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for caught in held:
            signal.raise_signal(caught)
