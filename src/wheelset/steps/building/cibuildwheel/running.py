"""Running cibuildwheel on the private copy of the source, and reading why it failed."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from wheelset.steps.building import backend
from wheelset.system import files, host, process
from wheelset.system.errors import BuildError
from wheelset.workspace.source import Source
from wheelset.workspace.work import Work


def run(
    source: Source,
    work: Work,
    command: Sequence[str],
    variables: Mapping[str, str],
    out: Path,
    sdist: Path | None = None,
) -> process.Result:
    """The caller holds the lock `compiler`."""
    root = work.source_copy
    package = backend.copy_source(source, work, sdist)
    # Each only once: cmd.exe takes 8,191 characters, and a Windows runner starts with about 3,000.
    directories = [*os.get_exec_path(variables), *host.search_path().split(os.pathsep)]
    path = os.pathsep.join(dict.fromkeys(directories))
    words = [*command, f"--output-dir={files.empty_directory(out)}", str(package)]
    return process.run(words, cwd=root, env={**variables, "PATH": path}, check=False)


def failure(result: process.Result) -> BuildError:
    # cibuildwheel's own last line names the command that failed, but never the cause.
    *causes, verdict = re.split("cibuildwheel: error: |::error::cibuildwheel: ", result.output)
    headline = verdict.partition("\n")[0].strip()[:300] if causes else "cibuildwheel failed"
    return BuildError(f"{headline}\n{backend.excerpt(''.join(causes) or verdict)}")
