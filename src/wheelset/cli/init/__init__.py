"""Adding wheelset to a project. What is already there is kept, byte for byte."""

import ast
import codecs
import logging
from collections.abc import Iterator
from pathlib import Path

import tomlkit

from wheelset.ci import noxfile as noxfiles
from wheelset.ci.github import generate
from wheelset.cli.init.survey import Survey, survey
from wheelset.pipeline import release
from wheelset.steps.building import preflight
from wheelset.system import files
from wheelset.system.errors import UsageError
from wheelset.workspace.state import Workspace

log = logging.getLogger(__name__)

_CHECK = '''\
"""What wheelset runs on every variant and target, and compares with the baseline."""

import {name}


def check():
    """Return {{name: [numbers]}} from the native code. Raising is failure.

    So far this proves only that the package loads. Call its main functions here, on fixed inputs
    with awkward sizes (0, 1, 5, 97).
    """
    return {{"loaded": [float(bool({name}.__name__))]}}
'''


def adopt(root: Path) -> list[Path]:
    """Add what the project lacks. Returns the files that changed."""
    workspace = release.prepare(root)
    added = dict(_additions(workspace))
    for path, text in added.items():
        _append(path, text)
    where = noxfiles.find(workspace.project.root)
    if where.workflow.exists():
        if not generate.is_ours(where):
            log.warning("%s is not wheelset's: move it, then run `wheelset ci`", where.workflow)
        return list(added)
    generate.write(where)
    return [*added, where.workflow]


def _additions(workspace: Workspace) -> Iterator[tuple[Path, str]]:
    """Each file that is to be made or lengthened, with the text to add."""
    preflight.require_native_code(workspace)
    project = workspace.project
    inside = (workspace.source.root / path for path in workspace.source.paths)
    paths = [
        p.relative_to(project.root).as_posix() for p in inside if p.is_relative_to(project.root)
    ]
    if "wheelset" not in project.pyproject.get("tool", {}):
        found = survey(project, paths)
        check = _check_file(project.root)
        if not check.exists():
            yield check, _CHECK.format(name=found.import_name)
        yield project.root / "pyproject.toml", _table(found, check.name)
    if not noxfiles.is_registered(project.root):
        yield project.root / "noxfile.py", _noxfile_lines(project.root / "noxfile.py")


def _noxfile_lines(noxfile: Path) -> str:
    if not noxfile.exists():
        return noxfiles.NOXFILE
    # Sessions such as `release` and `publish` may be the project's own already.
    prefix = 'prefix="wheelset-"' if noxfiles.session_names(noxfile) & noxfiles.SESSIONS else ""
    return f"\nimport wheelset.nox  # noqa: E402\n\nwheelset.nox.register({prefix})\n"


def _append(path: Path, text: str) -> None:
    """Add text to a file, in that file's own line endings."""
    before = path.read_bytes() if path.exists() else b""
    if before.removeprefix(codecs.BOM_UTF8):
        text = ("\n" if before.endswith(b"\n") else "\n\n") + text
    if b"\r\n" in before:
        text = text.replace("\n", "\r\n")
    files.write(path, before + text.encode())


def _check_file(root: Path) -> Path:
    """`check.py`, unless the project has a file of that name for something else."""
    for path in (root / "check.py", root / "wheelset_check.py"):
        if not path.exists() or _defines_check(path):
            return path
    raise UsageError(f"{path} exists and has no check(); name a check file in [tool.wheelset]")


def _defines_check(path: Path) -> bool:
    try:
        body = ast.parse(path.read_bytes()).body
    except (SyntaxError, ValueError):
        return False
    return any(isinstance(node, ast.FunctionDef) and node.name == "check" for node in body)


def _table(found: Survey, check: str) -> str:
    settings = {
        "preset": "ggml" if found.has_ggml else None,
        "check": check,
        "test": found.test,
        "test-requires": found.test_requires,
    }
    return "[tool.wheelset]\n" + tomlkit.dumps({k: v for k, v in settings.items() if v})
