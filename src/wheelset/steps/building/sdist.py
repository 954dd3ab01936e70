"""The sdist step: the project's ordinary source distribution, with reproducible bytes."""

import os
import tarfile
from pathlib import Path

import msgspec

from wheelset.formats import wheels
from wheelset.planning.plan import Step
from wheelset.steps.building import backend, options
from wheelset.system import process
from wheelset.workspace.state import Workspace


class Sdist(msgspec.Struct, frozen=True):
    filename: str


def inputs(workspace: Workspace, step: Step) -> object:
    return [workspace.source.digest, options.relevant_variables(workspace.source)]


def execute(workspace: Workspace, step: Step, out: Path) -> Sdist:
    variables = {"SOURCE_DATE_EPOCH": str(wheels.source_date())}
    variables |= workspace.project.config.environment
    with backend.fresh(workspace) as builder:
        if options.is_meson(workspace.project):
            _commit(workspace.source_copy)
        built = builder.build("sdist", workspace.scratch(step.name), variables, {})
    _normalise(built, out / built.name)
    return Sdist(built.name)


def _commit(copy: Path) -> None:
    """Meson archives the last commit, so make the private copy's hold just what the wheels saw."""
    date = f"{wheels.source_date()} +0000"
    identity = {"NAME": "wheelset", "EMAIL": "", "DATE": date}
    variables = {k: v for k, v in os.environ.items() if not k.startswith("GIT_")}
    variables |= {
        f"GIT_{who}_{k}": v for who in ("AUTHOR", "COMMITTER") for k, v in identity.items()
    }
    variables["GIT_CONFIG_GLOBAL"] = os.devnull  # no hooks, templates or signing
    for words in ("init -q", "read-tree --empty", "add --all --force"):
        process.run(["git", *words.split()], cwd=copy, env=variables)
    # With nothing changed this fails, and a version that comes from a tag stays as it is.
    process.run(["git", "commit", "-qm", "sdist"], cwd=copy, env=variables, check=False)


def _normalise(source: Path, target: Path) -> None:
    """Copy an archive without its times and owners, which not every backend leaves out."""
    date = wheels.source_date()
    with tarfile.open(source) as original, wheels.write_sdist(target) as copy:
        for member in original:
            mode = 0o755 if member.mode & 0o100 else 0o644
            member.mtime, member.mode, member.pax_headers = date, mode, {}
            member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
            copy.addfile(member, original.extractfile(member) if member.isfile() else None)
