"""Adding wheelset to a project. What is already there is kept, byte for byte."""

import ast
import codecs
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from wheelset.ci import noxfile as noxfiles
from wheelset.ci.github import generate
from wheelset.cli.init import config, gpu, workflows
from wheelset.cli.init.workflows import Workflow
from wheelset.pipeline import release
from wheelset.planning import build_backends
from wheelset.planning import project as projects
from wheelset.planning.project import Project
from wheelset.steps.building import preflight, rust
from wheelset.system import console, files
from wheelset.system.errors import UsageError
from wheelset.workspace import git
from wheelset.workspace.recipe import Buildable
from wheelset.workspace.state import Workspace

_CHECK = '''\
"""What wheelset runs on every variant and target, and compares with the ordinary wheel."""

# import yourpackage


def check():
    """Call the native code on fixed inputs of awkward sizes, and return {name: [numbers]}."""
    # return {"total": [yourpackage.total(size) for size in (0, 1, 5, 97)]}
    return {}


# The report and `wheelset tune` time these functions.
# def benchmark():
#     return {"total": lambda: yourpackage.total(1_000_000)}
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


@dataclass(frozen=True)
class Adoption:
    written: list[Path]
    notes: list[str]
    """What the maintainer must know or do, mostly about the workflows."""


def adopt(root: Path) -> Adoption:
    """Add what the project lacks."""
    pyproject = root / "pyproject.toml"
    is_new = not pyproject.exists() and (root / "setup.py").is_file()
    if is_new:
        files.write(pyproject, b"")
    try:
        workspace = release.prepare(root)
        own = workflows.read(noxfiles.at(workspace.project.root, workspace.project.root).root)
        changes = [note for each in own for note in _cibuildwheel_changes(each)]
        needs_workflow = not changes and not any(each.runs_wheelset for each in own)
        replaced = [each for each in own if each.publishes or each.builds_wheels]
        added = dict(
            _additions(workspace, own if needs_workflow else [], replaced * needs_workflow)
        )
    finally:
        if is_new:
            pyproject.unlink()
    for path, text in added.items():
        _append(path, text)
    notes = [*changes, *_project_notes(workspace.project)] if added else []
    if not needs_workflow:
        return Adoption(list(added), notes)
    where = noxfiles.find(workspace.project.root)
    try:
        _require_no_second_publisher(projects.load(root), replaced)
        with console.quiet():  # `wheelset plan --workflow` shows what this logs
            generate.write(where)
    except UsageError as error:  # a release on this machine needs no workflow
        notes.append(f"There is no workflow yet: {error}\nPut that right, then run `wheelset ci`.")
        return Adoption(list(added), notes)
    copies = sorted(where.workflow.parents[1].glob("wheelset*"))
    return Adoption([*added, where.workflow, *copies], [*_differences(root, replaced), *notes])


def _additions(
    workspace: Workspace, existing: Sequence[Workflow], replaced: Sequence[Workflow]
) -> Iterator[tuple[Path, str]]:
    """Each file that is to be made or lengthened, with the text to add."""
    preflight.require_native_code(workspace)
    project = workspace.project
    if "wheelset" not in project.pyproject.get("tool", {}):
        check = _check_file(project)
        if not check.exists():
            device = "cuda" if config.preset(workspace) == "torch" else "gpu"
            yield check, gpu.CHECK % device if config.backends(workspace) else _CHECK
        is_taken = any(each.path.name == project.config.ci.file for each in existing)
        name = check.relative_to(project.root).as_posix()
        table = config.table(workspace, name, replaced, "wheelset.yml" if is_taken else None)
        yield project.root / "pyproject.toml", config.build_system(project) + table
    if not noxfiles.is_registered(project.root):
        yield project.root / "noxfile.py", _noxfile_lines(project.root / "noxfile.py")
    if lines := _unignored(workspace):
        yield workspace.home / ".gitignore", "".join(f"/{name}/\n" for name in lines)


def _cibuildwheel_changes(workflow: Workflow) -> Iterator[str]:
    for line, old, new in workflow.cibuildwheel_changes():
        hint = (
            "OWNER/wheelset is the repository that you got wheelset from."
            if new.startswith("uses")
            else "The job must install wheelset, which brings cibuildwheel."
        )
        yield (
            f"{os.path.relpath(workflow.path)} builds with cibuildwheel, so you need no new "
            f"workflow. Change its line {line}:\n  - {old}\n  + {new}\n{hint}"
        )


def _require_no_second_publisher(project: Project, replaced: Sequence[Workflow]) -> None:
    publishers = [each.path.name for each in replaced if each.publishes]
    if publishers and project.config.ci.tags != (config.TRIAL_TAGS,):
        raise UsageError(f"{publishers[0]} publishes already, and each tag would start both")


def _differences(root: Path, replaced: Sequence[Workflow]) -> Iterator[str]:
    """What the generated workflow builds, and what it drops of those that it stands in for."""
    workspace = release.prepare_workflow(root)
    project, made = workspace.project, workspace.plan
    systems = dict.fromkeys(project.catalogue.platforms[name].os for name in made.platforms)
    yield f"The workflow builds for {', '.join(systems)}: see `wheelset plan --workflow`."
    if rust.is_required(Buildable.of(project)):
        yield "Its jobs install Rust where a runner or container has none."
    for old in replaced:
        if old.publishes:
            yield (
                f"{old.path.name} publishes already, so the new workflow ignores your usual tags. "
                "To switch, delete its publishing job and the `tags` line in pyproject.toml, and "
                "run `wheelset ci`."
            )
        if dropped := old.platforms_beyond(made.identifiers):
            yield (
                f"Unlike {old.path.name}, it builds nothing for {', '.join(dropped)}. "
                "`enable` and `archs` in [tool.cibuildwheel] bring those back."
            )
        if old.test_command and not project.config.test:
            yield f"Unlike {old.path.name}, it does not run `{old.test_command}`: set `test`."


def _project_notes(project: Project) -> Iterator[str]:
    try:
        allowed = SpecifierSet(str(project.pyproject.get("project", {}).get("requires-python", "")))
    except InvalidSpecifier:  # the build backend reports that
        return
    if allowed and "3.8.20" in allowed:
        yield f"The wheels will need Python 3.9 or later, although `requires-python` is {allowed}."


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
