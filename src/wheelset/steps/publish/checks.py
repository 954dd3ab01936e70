"""All that can be known before the first upload, since an upload cannot be taken back."""

from collections.abc import Sequence
from pathlib import Path

from wheelset.formats import pypi
from wheelset.formats.release_json import UNTESTED_ADVICE, Artifact, Release
from wheelset.system import files
from wheelset.system.errors import GateError


def require_fit(
    dist: Path, release: Release, uploads: Sequence[Artifact], size_limit: int, is_pypi: bool
) -> None:
    """Raise with every reason not to publish. `size_limit` is in MiB."""
    problems = [*release.failures, *release.untested, *release.incomplete]
    if not any(artifact.role in ("core", "ordinary") for artifact in uploads):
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
    problems += pypi.refusals(intact, size_limit, is_pypi)
    if problems:
        advice = f"\n{UNTESTED_ADVICE}" if release.untested else ""
        raise GateError("\n  ".join(["nothing was uploaded:", *problems]) + advice)
