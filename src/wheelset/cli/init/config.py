"""The first `[tool.wheelset]` table: what the project's own settings already say, and no more."""

import ast
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import tomlkit
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from wheelset.cli.init import gpu
from wheelset.cli.init.workflows import Workflow
from wheelset.planning.project import Project
from wheelset.steps.building import dependency
from wheelset.steps.building.cibuildwheel.own import OwnSettings
from wheelset.system.errors import UsageError
from wheelset.workspace.state import Workspace

TRIAL_TAGS = "wheelset-v*"
"""The tags that the new workflow publishes while another workflow publishes the usual ones."""

# The distributions behind the modules that setup scripts commonly import.
_BUILD_REQUIREMENTS = {
    **{name: name for name in ("cffi", "nanobind", "numpy", "packaging", "pkgconfig")},
    **{name: name for name in ("pybind11", "pythran", "torch", "wheel")},
    "Cython": "cython",
    "mypyc": "mypy",
    "pkg_resources": "setuptools<81",
    "setuptools_rust": "setuptools-rust",
    "setuptools_scm": "setuptools-scm",
    "skbuild": "scikit-build",
}
_NO_TESTS = """\
# To run your tests on each variant too:
# test = "pytest {project}/tests"
# test-requires = ["pytest"]
"""


def build_system(project: Project) -> str:
    """For a project that has no such table. An isolated build would have only setuptools."""
    try:
        nodes = list(ast.walk(ast.parse((project.root / "setup.py").read_bytes())))
    except (OSError, SyntaxError, ValueError):  # the build reports what is wrong with the file
        return ""
    imported = [each.name for n in nodes if isinstance(n, ast.Import) for each in n.names]
    imported += [n.module or "" for n in nodes if isinstance(n, ast.ImportFrom)]
    modules = {name.partition(".")[0] for name in imported}
    needed = [name for module, name in _BUILD_REQUIREMENTS.items() if module in modules]
    if "build-system" in project.pyproject or not needed:
        return ""
    # This backend, pip's default, lets the script import the modules beside it.
    backend = "setuptools.build_meta:__legacy__"
    table = {"requires": ["setuptools", *needed], "build-backend": backend}
    return f"[build-system]\n{tomlkit.dumps(table)}\n"


def preset(workspace: Workspace) -> str | None:
    project = workspace.project
    if any(Path(path).name in ("ggml.c", "ggml-cpu.c") for path in workspace.source.paths):
        return "ggml"
    is_imported = '"torch"' in build_system(project)
    return (
        "torch" if is_imported or any(dependency.named("torch", project.build_requires)) else None
    )


def backends(workspace: Workspace) -> list[str]:
    """ggml's source has every backend, whichever the project wants."""
    return [] if preset(workspace) == "ggml" else gpu.backends(workspace.project, workspace.source)


def table(workspace: Workspace, check: str, replaced: Sequence[Workflow], file: str | None) -> str:
    """`replaced` are the workflows that the generated one stands in for; `file` is its name."""
    project, text = workspace.project, "[tool.wheelset]\n"
    if kind := preset(workspace):
        text += gpu.torch_settings(project) if kind == "torch" else f'preset = "{kind}"\n'
    text += tomlkit.dumps({"check": check})
    if names := backends(workspace):
        text += "".join(gpu.settings(names))
    text += tomlkit.dumps(_tests(project)) or _NO_TESTS

    ci = tomlkit.dumps({"file": file}) if file else ""
    systems = {system for each in replaced for system in each.systems}
    platforms = [name for name, each in project.catalogue.platforms.items() if each.os in systems]
    if 0 < len(platforms) < len(project.catalogue.platforms):
        ci += tomlkit.dumps({"platforms": platforms})
    if any(each.publishes for each in replaced):
        ci += f'tags = ["{TRIAL_TAGS}"]  # delete this line once no other workflow publishes\n'
    return f"{text}\n[tool.wheelset.ci]\n{ci}" if ci else text


def _tests(project: Project) -> dict[str, Any]:
    """The test command that cibuildwheel is told to run, and what it needs."""
    settings = OwnSettings.read(project.root).table

    def words(key: str) -> list[str]:
        value = settings.get(key, [])
        try:
            return shlex.split(value) if isinstance(value, str) else list(map(str, value))
        except (TypeError, ValueError) as error:
            raise UsageError(f"tool.cibuildwheel.{key} is not a list of words: {error}") from None

    command = settings.get("test-command")
    if not command:
        return {}
    command = " && ".join(map(str, command)) if isinstance(command, list) else str(command)
    if "test-sources" in settings:  # cibuildwheel runs the command among copies of those
        command = f"cd {{project}} && {command}"
    lines = words("test-requires")
    if extras := ",".join(words("test-extras")):
        lines.append(f"{project.name}[{extras}]")
    lines += _in_groups(project, ",".join(words("test-groups")).split(","))
    requires = list(dict.fromkeys(_requirements(project, lines, project.root, set())))
    return {"test": command.replace("{package}", "{project}"), "test-requires": requires}


def _in_groups(project: Project, names: list[str]) -> Iterator[str]:
    for name in names:  # the list grows by the groups that are included
        for each in project.pyproject.get("dependency-groups", {}).get(name, []):
            if isinstance(each, str):
                yield each
            elif each.get("include-group") not in names:
                names.append(each.get("include-group"))


def _requirements(
    project: Project, lines: Iterable[str], directory: Path, seen: set[object]
) -> Iterator[str]:
    """Plain requirements, with those behind `-r FILE` and behind the project's own extras."""
    extras = project.pyproject.get("project", {}).get("optional-dependencies", {})
    pending = iter(lines)
    for line in pending:
        if option := re.fullmatch(r"(?:-r|--requirement)[ =]*(.*)", line):
            name = re.sub(r"\{(project|package)\}/", "", option[1] or next(pending, ""))
            if (path := (directory / name).resolve()).is_file() and path not in seen:
                seen.add(path)
                text = path.read_text("utf-8-sig", "replace")
                own = re.sub(r"(?m)(^|\s)#.*|\\$|--hash[= ]\S+", "", text).splitlines()
                yield from _requirements(project, map(str.strip, own), path.parent, seen)
        elif re.fullmatch(r"-[cefi]|--(constraint|(extra-)?index-url|(only|no)-binary)", line):
            next(pending, None)
        elif requirement := _parsed(line):
            if canonicalize_name(requirement.name) != canonicalize_name(project.name):
                yield line
                continue
            wanted = sorted(requirement.extras - seen)
            seen.update(wanted)
            more = [each for name in wanted for each in extras.get(name, [])]
            yield from _requirements(project, more, directory, seen)


def _parsed(line: str) -> Requirement | None:
    try:
        return Requirement(line)
    except InvalidRequirement:
        return None
