"""Uploading a release so that an index never offers a file whose requirements it lacks.

An index has no transactions, so safety comes from order: a stage starts only once the index lists
all of the stage before. The index is the only state, so running again resumes.
"""

import logging
from collections.abc import Sequence
from pathlib import Path

from wheelset.formats import pypi
from wheelset.formats.release_json import Artifact, Release
from wheelset.steps.publish import checks
from wheelset.steps.publish.index import Index
from wheelset.steps.publish.retry import TransientError, with_retries
from wheelset.steps.publish.upload import upload
from wheelset.system.errors import BuildError, GateError

log = logging.getLogger(__name__)

# The sdist is last: installers would compile it for want of a wheel that is still to come.
# Labelled wheels have no stage, since PyPI refuses their names.
_STAGES = ("backend", "placeholder", "selector", "core", "ordinary", "sdist")
_DAILY_LIMIT = (
    f"PyPI lets a token create {pypi.NEW_PROJECTS_A_DAY} projects in 24 hours; "
    "after that, resume the next day."
)


def stages(release: Release) -> list[list[Artifact]]:
    found = ([each for each in release.artifacts if each.role == role] for role in _STAGES)
    return [stage for stage in found if stage]


class Publication:
    """Construction checks the release and compares it with the index. It changes nothing."""

    def __init__(self, dist: Path, release: Release, index: Index, size_limit: int) -> None:
        self._dist, self._index, self._stages = dist, index, stages(release)
        self.files = [artifact for stage in self._stages for artifact in stage]
        self._backend_prefixes = tuple(
            "{}-{}-".format(*each.filename.split("-"))
            for each in self.files
            if each.role == "backend"
        )
        checks.require_fit(dist, release, self.files, size_limit, index.is_pypi)
        self.missing = self._compare(self.files)

    def complete(self) -> None:
        """Upload what is missing, and make sure that the index then has the whole release."""
        new = self._new_projects()
        if len(new) > pypi.NEW_PROJECTS_A_DAY:
            log.warning("%d projects are new (%s). %s", len(new), ", ".join(new), _DAILY_LIMIT)
        for stage in self._stages:
            due = [artifact for artifact in stage if artifact in self.missing]
            for artifact in due:
                self._upload(artifact)
            self._await(due)
        self._await(self.files)

    def _new_projects(self) -> list[str]:
        """Those that this upload would create on PyPI."""
        projects = dict.fromkeys(each.project for each in self.missing if self._index.is_pypi)
        return [name for name in projects if self._index.listing(name) is None]

    def _upload(self, artifact: Artifact) -> None:
        def attempt() -> None:
            try:
                upload(self._dist / artifact.path, self._index)
            except BuildError:
                # The index may have kept the file and lost its answer, or another run was faster.
                if self._compare([artifact]):
                    raise

        log.info("uploading %s", artifact.filename)
        try:
            with_retries(attempt, self._index.retries)
        except BuildError as error:
            hint = ""
            if artifact.project in self._new_projects():
                hint = (
                    f"\n{artifact.project} is a new project. It needs a pending trusted publisher "
                    f"of its own, or a token for the whole account. {_DAILY_LIMIT}"
                )
            raise BuildError(
                f"{artifact.filename} was not uploaded: {error}{hint}\n"
                "Nothing on the index depends on it. Run the same command again to resume."
            ) from None

    def _await(self, artifacts: Sequence[Artifact]) -> None:
        def attempt() -> None:
            if absent := self._compare(artifacts):
                names = ", ".join(artifact.filename for artifact in absent)
                raise TransientError(f"{self._index.simple_url} does not list {names}")

        with_retries(attempt, self._index.retries)

    def _compare(self, artifacts: Sequence[Artifact]) -> list[Artifact]:
        """The artifacts that the index lacks. Raises if it has some from another build."""
        projects = dict.fromkeys(artifact.project for artifact in artifacts)
        links = {n: url for p in projects for n, url in (self._index.listing(p) or {}).items()}
        clashes = [
            each.filename
            for each in artifacts
            if each.filename in links and self._index.sha256(links[each.filename]) != each.sha256
        ]
        # Installers might prefer such a backend wheel to ours, and the loader would refuse it.
        ours = {each.filename for each in self.files}
        clashes += [n for n in links if n.startswith(self._backend_prefixes) and n not in ours]
        if clashes:
            raise GateError(
                "\n  ".join(["the index has files of another build of this version:", *clashes])
                + "\nPublish the dist/ that they came from, or release a new version."
            )
        return [each for each in artifacts if each.filename not in links]
