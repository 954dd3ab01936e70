"""All that can be known before the first upload, since an upload cannot be taken back."""

import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename
from packaging.version import Version

from wheelset.formats import metadata
from wheelset.formats.release_json import Artifact, Release
from wheelset.system import files, process
from wheelset.system.errors import GateError

# Those of PyPI's platform tags that a release can have.
_PORTABLE = re.compile(
    r"any|win_(amd64|arm64)|(manylinux(1|2010|2014)|(many|musl)linux_\d+_\d+)_\w+"
    r"|macosx_(10_\d+|[1-9]\d_0)_\w+"
)


def require_fit(
    dist: Path, release: Release, uploads: Sequence[Artifact], size_limit: int, pypi: bool
) -> None:
    """Raise with every reason not to publish. `size_limit` is in MiB."""
    problems = [*release.failures, *release.unproven]
    if not any(artifact.role == "core" for artifact in uploads):
        problems.append("the release has no core wheel")
    intact = []
    for artifact in uploads:
        path = dist / artifact.filename
        if artifact.path != artifact.filename or not path.is_file():
            problems.append(f"{artifact.path} is missing")
        elif files.sha256(path) != artifact.sha256:
            problems.append(f"{artifact.path} has changed since the gate")
        else:
            intact.append(path)
            problems += (f"{path.name} {each}" for each in refusals(path, size_limit, pypi))
    problems += _bad_metadata(dist, intact) if intact else []
    if problems:
        message = "\n  ".join(["nothing was uploaded:", *problems])
        if release.unproven:
            message += (
                "\nTest such a variant elsewhere and add the result with `wheelset release "
                "--join`, or name it in `allow-untested`."
            )
        raise GateError(message)


def refusals(path: Path, size_limit: int, pypi: bool) -> Iterator[str]:
    """Why an index would turn a file away."""
    if (size := path.stat().st_size) > size_limit << 20:
        yield (
            f"is {size / 2**20:.1f} MiB, over the limit of {size_limit} MiB; "
            "if the index allows more, say so with --size-limit"
        )
    if path.suffix != ".whl":
        return
    try:
        platforms = {tag.platform for tag in parse_wheel_filename(path.name)[3]}
    except InvalidWheelFilename:
        yield "is not the name of a wheel"
        return
    for platform in sorted(platforms):
        if not _PORTABLE.fullmatch(platform):
            yield f"has the tag {platform}, which is not portable and which PyPI refuses"
    if pypi:
        fields = metadata.read(path)
        if Version(fields["version"]).local:
            yield "has a local version (+...), which PyPI refuses"
        for needed in map(Requirement, fields.get("requires_dist", [])):
            if needed.url:
                yield f"requires {needed.name} by URL, which PyPI refuses"


def _bad_metadata(dist: Path, paths: Sequence[Path]) -> list[str]:
    """PyPI would refuse a core whose description does not render, but only after its backends."""
    command = [sys.executable, "-P", "-m", "twine", "--no-color", "check"]
    result = process.run([*command, *(path.name for path in paths)], cwd=dist, check=False)
    faults = [line.rstrip() for line in result.output.splitlines() if "PASSED" not in line]
    return ["\n    ".join(["`twine check` failed:", *faults])] if result.returncode else []
