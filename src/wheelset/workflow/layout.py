"""Where a repository keeps its workflow, its noxfile and the project that they release."""

import ast
import re
from dataclasses import dataclass
from pathlib import Path

from wheelset.errors import UsageError

NOXFILE = "import wheelset.nox\n\nwheelset.nox.register()\n"


@dataclass(frozen=True)
class Layout:
    root: Path
    """The top of the repository."""
    home: Path
    """The folder of the noxfile, where the jobs run."""
    project: Path

    @property
    def workflow(self) -> Path:
        return self.root / ".github" / "workflows" / "release.yml"

    @property
    def noxfile(self) -> Path:
        return self.home / "noxfile.py"

    @property
    def noxfile_installs_its_needs(self) -> bool:
        """Whether it lists its dependencies inline, for nox to install."""
        text = self.noxfile.read_bytes() if self.noxfile.exists() else b""
        return bool(re.search(rb"(?m)^# /// script\r?$", text))


def at(home: Path, project: Path) -> Layout:
    root = next((folder for folder in (home, *home.parents) if (folder / ".git").exists()), home)
    return Layout(root, home, project)


def find(given: Path | None) -> Layout:
    """The layout of a project. By default it is the one that this folder's noxfile releases."""
    project = (given or Path()).resolve()
    if given is None:
        return at(project, _registered(project) or _require_no_other(project))
    for folder in (project, *project.parents):
        if _registered(folder) == project:
            return at(folder, project)
        if (folder / ".git").exists():
            break
    return at(project, _require_no_other(project))


def _registered(folder: Path) -> Path | None:
    """The project that a folder's noxfile passes to `register`, read without running the file."""
    path = folder / "noxfile.py"
    source = path.read_bytes() if path.is_file() else b""
    if b"wheelset" not in source:
        return None
    try:
        calls = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"{path} is not valid Python: {error}") from None
    for call in calls:
        if ast.unparse(call.func) in ("wheelset.nox.register", "register"):
            named = [*call.args, *(each.value for each in call.keywords if each.arg == "project")]
            if not named:
                return folder
            if not isinstance(named[0], ast.Constant):
                raise UsageError(f"{path}: give `register` the project's folder as a plain string")
            return (folder / str(named[0].value)).resolve()
    return None


def _require_no_other(project: Path) -> Path:
    if (project / "noxfile.py").exists():
        raise UsageError(
            f"the workflow's jobs call nox, but {project / 'noxfile.py'} does not register this "
            f"project. Add these lines to it:\n{NOXFILE}"
        )
    return project
