"""Where a repository keeps its workflow, its noxfile and the project that they release."""

import ast
import re
from dataclasses import dataclass
from pathlib import Path

from wheelset.planning import project as projects
from wheelset.system.errors import UsageError

NOXFILE = "import wheelset.nox\n\nwheelset.nox.register()\n"
SESSIONS = {
    *("setup", "plan", "preflight", "sdist", "sdist-build", "companions", "gate", "release"),
    *("publish", "workflow", "pythons", "summary", "job"),
}
"""Those of wheelset's sessions whose names a noxfile may have taken already."""


@dataclass(frozen=True)
class Paths:
    root: Path
    """The top of the repository."""
    home: Path
    """The directory of the noxfile, where the jobs run."""
    project: Path

    @property
    def workflow(self) -> Path:
        return self.root / ".github" / "workflows" / projects.load(self.project).config.ci.file

    @property
    def noxfile(self) -> Path:
        return self.home / "noxfile.py"

    @property
    def prefix(self) -> str:
        """What stands before the name of each of wheelset's sessions."""
        prefix = (_registration(self.noxfile) or {}).get("prefix", "")
        if not re.fullmatch(r"(\w[\w.-]*)?", prefix):
            raise UsageError(f"{self.noxfile}: `prefix` may hold only letters, digits, '.' and '-'")
        return prefix


def at(home: Path, project: Path) -> Paths:
    root = next(
        (directory for directory in (home, *home.parents) if (directory / ".git").exists()), home
    )
    return Paths(root, home, project)


def find(given: Path | None) -> Paths:
    """The layout of a project. By default it is the one that this directory's noxfile releases."""
    project = (given or Path()).resolve()
    if given is None:
        return at(project, _registered(project) or _require_no_other(project))
    return at(_home(project) or _require_no_other(project), project)


def is_registered(project: Path) -> bool:
    return _home(project) is not None


def session_names(noxfile: Path) -> set[str]:
    """The names that a noxfile's own sessions may have: its functions, and each `name=`."""
    nodes = _nodes(noxfile)
    functions = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    given = (node.value for node in nodes if isinstance(node, ast.keyword) and node.arg == "name")
    return functions | {str(value.value) for value in given if isinstance(value, ast.Constant)}


def _home(project: Path) -> Path | None:
    for directory in (project, *project.parents):
        if _registered(directory) == project:
            return directory
        if (directory / ".git").exists():
            break
    return None


def _registered(directory: Path) -> Path | None:
    """The project that a directory's noxfile releases."""
    arguments = _registration(directory / "noxfile.py")
    return None if arguments is None else (directory / arguments.get("project", ".")).resolve()


def _registration(noxfile: Path) -> dict[str, str] | None:
    """What a noxfile passes to `register`, read without running the file."""
    if not noxfile.is_file() or b"wheelset" not in noxfile.read_bytes():
        return None
    for call in (node for node in _nodes(noxfile) if isinstance(node, ast.Call)):
        if ast.unparse(call.func) in ("wheelset.nox.register", "register"):
            given = {each.arg: each.value for each in call.keywords}
            if call.args:
                given["project"] = call.args[0]
            arguments = {}
            for name in given.keys() & {"project", "prefix"}:
                if not isinstance(value := given[name], ast.Constant):
                    raise UsageError(f"{noxfile}: give `register` its {name} as a plain string")
                arguments[str(name)] = str(value.value)
            return arguments
    return None


def _nodes(noxfile: Path) -> list[ast.AST]:
    try:
        return list(ast.walk(ast.parse(noxfile.read_bytes())))
    except (SyntaxError, ValueError) as error:
        raise UsageError(f"{noxfile} is not valid Python: {error}") from None


def _require_no_other(project: Path) -> Path:
    if (project / "noxfile.py").exists():
        raise UsageError(
            f"the workflow's jobs call nox, but {project / 'noxfile.py'} does not register this "
            f"project. Add these lines to it:\n{NOXFILE}"
        )
    return project
