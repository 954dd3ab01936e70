"""The sdist step: the project's ordinary source distribution, with reproducible bytes."""

import io
import logging
import os
import tarfile
from dataclasses import dataclass
from pathlib import Path

from packaging.metadata import parse_email

from wheelset.formats import metadata, wheels
from wheelset.formats.results.build import Sdist
from wheelset.planning import build_backends
from wheelset.planning.plan import Step
from wheelset.steps.building import backend, dependency, options
from wheelset.system import files, process
from wheelset.system.environments import build_variables
from wheelset.workspace import git
from wheelset.workspace.context import Context, Unkeyed
from wheelset.workspace.recipe import Buildable, Pins
from wheelset.workspace.source import Source
from wheelset.workspace.state import Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inputs:
    project: Buildable
    source: Source
    contents: str
    """A hash of every file, since an sdist also holds those that no build reads."""
    inherited: dict[str, str]
    environment: dict[str, str]
    pins: Pins
    size_limit: Unkeyed[int]


def inputs(workspace: Workspace, step: Step) -> Inputs:
    config, source = workspace.project.config, workspace.source
    return Inputs(
        Buildable.of(workspace.project),
        source,
        contents=source.digest,
        inherited=options.relevant_environment(),
        environment=config.environment,
        pins=dependency.pins_here(workspace.project),
        size_limit=Unkeyed(config.size_limit),
    )


def execute(inputs: Inputs, context: Context) -> Sdist:
    project, out, limit = inputs.project, context.out, inputs.size_limit.value
    with backend.fresh(project, inputs.source, context.work, None, inputs.pins) as builder:
        environment = build_variables() | {
            "PATH": builder.search_path,
            "PYTHONHASHSEED": "0",
            "SOURCE_DATE_EPOCH": str(wheels.source_date()),
            **inputs.environment,
        }
        if build_backends.of(project.build_backend).archives_commit:
            _commit(project, inputs.source, context.work.source_copy)
        built = builder.build("sdist", context.scratch, environment, {})
        context.work.watch(context.step.name, builder.read()[0])
    _normalise(built, out / built.name)
    if (size := (out / built.name).stat().st_size / 2**20) > limit:
        log.warning(
            "%s is %.0f MiB, and `size-limit` is %g MiB; trim it, or set `sdist = false`",
            built.name,
            size,
            limit,
        )
    return Sdist(built.name)


def _commit(project: Buildable, source: Source, copy: Path) -> None:
    """Meson archives the last commit, so make the copy's hold the tracked files as they are now."""
    date = f"{wheels.source_date()} +0000"
    identity = {"NAME": "wheelset", "EMAIL": "", "DATE": date}
    environment = {k: v for k, v in os.environ.items() if not k.startswith("GIT_")}
    environment |= {
        f"GIT_{who}_{k}": v for who in ("AUTHOR", "COMMITTER") for k, v in identity.items()
    }
    environment["GIT_CONFIG_GLOBAL"] = os.devnull  # no hooks, templates or signing
    for submodule in [path for path in copy.rglob(".git") if path.parent != copy]:
        files.remove(submodule)
    process.run(["git", "init", "-q"], cwd=copy, env=environment)
    root = source.project_in(copy) / os.path.relpath(source.root, project.root)
    process.run(
        ["git", "rm", "-rqf", "--cached", "--ignore-unmatch", "."], cwd=root, env=environment
    )
    if source.commit and source.tracked:
        listed = source.tracked
    else:  # what a first commit would hold, less the file in which people keep their secrets
        unignored = git.names(root, "ls-files", "--others", "--exclude-standard")
        listed = [name for name in unignored if not Path(name).name.startswith(".env")]
    git.feed(root, listed, "update-index", "--add", "-z", "--stdin")
    # With nothing changed this fails, and a version that comes from a tag stays as it is.
    process.run(["git", "commit", "-qm", "sdist"], cwd=copy, env=environment, check=False)


def _normalise(source: Path, target: Path) -> None:
    """Copy an archive without its times and owners, which not every backend leaves out."""
    date = wheels.source_date()
    with tarfile.open(source) as original, wheels.write_sdist(target) as copy:
        # A source that came from an sdist has a PKG-INFO, and the backend adds its own after it.
        for member in {member.name: member for member in original}.values():
            mode = 0o755 if member.mode & 0o100 else 0o644
            member.mtime, member.mode, member.pax_headers = date, mode, {}
            member.uid, member.gid, member.uname, member.gname = 0, 0, "", ""
            content = original.extractfile(member) if member.isfile() else None
            if content and member.name.partition("/")[2] == "PKG-INFO":
                content = io.BytesIO(data := _with_dynamic_fields(content.read()))
                member.size = len(data)
            copy.addfile(member, content)


def _with_dynamic_fields(content: bytes) -> bytes:
    """From version 2.2, a field that is not `Dynamic` must be the same in every wheel (PEP 643)."""
    fields = parse_email(content)[0]
    if fields.get("metadata_version", "") < "2.2":
        return content
    declared = {name.lower() for name in fields.get("dynamic", [])}
    changed = ("Provides-Extra", "Requires-Dist", "Requires-Python")
    return metadata.extended(
        content, [f"Dynamic: {n}" for n in changed if n.lower() not in declared]
    )
