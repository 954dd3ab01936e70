"""The sdist step: the project's ordinary source distribution, with reproducible bytes."""

import gzip
import tarfile
from pathlib import Path

import msgspec

from wheelset import wheels
from wheelset.building import backend, options
from wheelset.plan import Step
from wheelset.workspace import Workspace


class Sdist(msgspec.Struct, frozen=True):
    filename: str


def inputs(workspace: Workspace, step: Step) -> object:
    return [workspace.source.digest, options.relevant_variables(workspace.source)]


def execute(workspace: Workspace, step: Step, out: Path) -> Sdist:
    variables = {"SOURCE_DATE_EPOCH": str(wheels.source_date())}
    variables |= workspace.project.config.environment
    with backend.fresh(workspace) as builder:
        built = builder.build("sdist", workspace.scratch(step.name), variables, {})
    _normalise(built, out / built.name)
    return Sdist(built.name)


def _normalise(source: Path, target: Path) -> None:
    """Copy an archive without its times and owners, which not every backend leaves out."""
    date = wheels.source_date()
    with (
        tarfile.open(source) as original,
        gzip.GzipFile(target, "wb", compresslevel=6, mtime=date) as compressed,
        tarfile.open(fileobj=compressed, mode="w|") as copy,
    ):
        for member in original:
            mode = 0o755 if member.mode & 0o100 else 0o644
            member.mtime, member.mode, member.pax_headers = date, mode, {}
            member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
            copy.addfile(member, original.extractfile(member) if member.isfile() else None)
