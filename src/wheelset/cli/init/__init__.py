"""Adding wheelset to a project. What is already there is kept, byte for byte."""

import ast
import codecs
import logging
import textwrap
from collections.abc import Iterator
from pathlib import Path

import tomlkit

from wheelset.ci import noxfile as noxfiles
from wheelset.ci.github import generate
from wheelset.cli.init.setup_script import SetupScript
from wheelset.cli.init.survey import Survey, survey
from wheelset.pipeline import release
from wheelset.planning import build_backends
from wheelset.planning.project import Project
from wheelset.steps.building import preflight
from wheelset.system import files
from wheelset.system.errors import UsageError
from wheelset.workspace import git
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


_PROGRAM_CHECK = '''\
"""What wheelset runs on every variant and target, and compares with the baseline."""

import subprocess


def check():
    """Return {{name: [numbers]}} from the program. Raising is failure.

    So far this proves only that the program starts. Run it on fixed inputs with awkward sizes.
    """
    return {{"exit code": [subprocess.run([{name!a}, "--help"], capture_output=True).returncode]}}
'''

# Everyone who runs the project's other sessions would need wheelset otherwise.
_OPTIONAL_REGISTRATION = """
try:
    import wheelset.nox
except ModuleNotFoundError:  # only the release sessions need wheelset
    pass
else:
    wheelset.nox.register({arguments})
"""


def adopt(root: Path) -> list[Path]:
    """Add what the project lacks. Returns the files that changed."""
    pyproject = root / "pyproject.toml"
    is_new = not pyproject.exists() and (root / "setup.py").is_file()
    if is_new:
        files.write(pyproject, b"")
    try:
        workspace = release.prepare(root)
        added = dict(_additions(workspace))
    finally:
        if is_new:
            pyproject.unlink()
    for path, text in added.items():
        _append(path, text)
    where = noxfiles.find(workspace.project.root)
    if where.workflow.exists():
        if not generate.is_ours(where):
            log.warning("%s is not wheelset's: move it, then run `wheelset ci`", where.workflow)
        return list(added)
    try:
        generate.write(where)
    except UsageError as error:  # a release on this machine needs no workflow
        log.warning("there is no workflow yet: %s\nPut that right, then run `wheelset ci`.", error)
        return list(added)
    return [*added, where.workflow]


def _additions(workspace: Workspace) -> Iterator[tuple[Path, str]]:
    """Each file that is to be made or lengthened, with the text to add."""
    preflight.require_native_code(workspace)
    project = workspace.project
    if "wheelset" not in project.pyproject.get("tool", {}):
        found, check = survey(workspace), _check_file(project)
        if not check.exists():
            template = _CHECK if found.import_name else _PROGRAM_CHECK
            yield check, template.format(name=found.import_name or found.distribution)
        table = _table(found, check.relative_to(project.root).as_posix())
        yield project.root / "pyproject.toml", _build_system(project) + table
    if not noxfiles.is_registered(project.root):
        yield project.root / "noxfile.py", _noxfile_lines(project.root / "noxfile.py")
    if lines := _unignored(workspace):
        yield workspace.home / ".gitignore", "".join(f"/{name}/\n" for name in lines)


def _build_system(project: Project) -> str:
    """The table that says what `setup.py` imports, for a project that has none."""
    needed = SetupScript(project.root).build_requirements()
    if "build-system" in project.pyproject or not needed:
        return ""
    # This backend, pip's default, lets the script import the modules beside it.
    table = {
        "requires": ["setuptools", *needed],
        "build-backend": "setuptools.build_meta:__legacy__",
    }
    return f"[build-system]\n{tomlkit.dumps(table)}\n"


def _unignored(workspace: Workspace) -> list[str]:
    """Those of wheelset's output directories that git would offer to commit."""
    ignore = workspace.home / ".gitignore"
    listed = ignore.read_text("utf-8-sig", "replace").split() if ignore.is_file() else []
    return [
        name
        for name in ("dist", ".nox")
        if name not in (line.strip("/") for line in listed)
        and not git.ask(workspace.home, "check-ignore", f"{name}/file")
    ]


def _noxfile_lines(noxfile: Path) -> str:
    if not noxfile.exists():
        return noxfiles.NOXFILE
    # Sessions such as `release` and `publish` may be the project's own already.
    prefix = 'prefix="wheelset-"' if noxfiles.session_names(noxfile) & noxfiles.SESSIONS else ""
    return _OPTIONAL_REGISTRATION.format(arguments=prefix)


def _append(path: Path, text: str) -> None:
    """Add text to a file, in that file's own line endings."""
    before = path.read_bytes() if path.exists() else b""
    if before.removeprefix(codecs.BOM_UTF8):
        text = ("\n" if before.endswith(b"\n") else "\n\n") + text
    if b"\r\n" in before:
        text = text.replace("\n", "\r\n")
    files.write(path, before + text.encode())


def _check_file(project: Project) -> Path:
    """The project's own check, or a free place from which its build backend ships nothing."""
    visible = [project.root / "check.py", project.root / "wheelset_check.py"]
    hidden = project.root / ".wheelset" / "check.py"
    if own := next((p for p in (*visible, hidden) if p.exists() and _defines_check(p)), None):
        return own
    # No backend takes a directory whose name starts with a dot for a package.
    is_risky = build_backends.of(project.build_backend).finds_modules
    if free := next((p for p in ([hidden] if is_risky else visible) if not p.exists()), None):
        return free
    taken = hidden if is_risky else visible[-1]
    raise UsageError(f"{taken} exists and has no check(); name a check file in [tool.wheelset]")


def _defines_check(path: Path) -> bool:
    try:
        body = ast.parse(path.read_bytes()).body
    except (SyntaxError, ValueError):
        return False
    return any(isinstance(node, ast.FunctionDef) and node.name == "check" for node in body)


def _table(found: Survey, check: str) -> str:
    def lines(settings: dict[str, object]) -> str:
        return tomlkit.dumps({key: value for key, value in settings.items() if value})

    tests = lines({"test": found.tests.command, "test-requires": list(found.tests.requires)})
    if obstacle := found.tests.obstacle:
        log.info("%s They are left as a comment in pyproject.toml.", obstacle)
        tests = textwrap.indent(f"{obstacle}\n{tests}", "# ")
    preset = "ggml" if found.has_ggml else None
    return f"[tool.wheelset]\n{lines({'preset': preset, 'check': check})}{tests}"
