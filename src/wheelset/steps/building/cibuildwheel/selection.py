"""Asking cibuildwheel which wheels a project builds, and having it build exactly some of them."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tomlkit

from wheelset.planning import identifiers
from wheelset.planning.project import Project
from wheelset.steps.building.cibuildwheel.own import OwnSettings, variable
from wheelset.system import on_demand, process
from wheelset.system.environments import build_variables, clean_variables
from wheelset.system.errors import UsageError

# -P: the project's directory may hold a `build.py`, or another name that cibuildwheel imports.
_PROGRAM = (sys.executable, "-P", "-m", "cibuildwheel")
# cibuildwheel reads these words by the machine that it runs on. This is what they add to a
# system's 64-bit architectures on GitHub's runners.
_RELATIVE = {
    "native": {},
    "auto64": {},
    "auto": {"windows": ["x86"]},
    "auto32": {"windows": ["x86"], "linux": ["i686", "armv7l"]},
}


def ask(
    project: Project,
    own: OwnSettings,
    options: Sequence[str],
    variables: Mapping[str, str] | None = None,
) -> list[str]:
    """What `cibuildwheel OPTIONS --print-build-identifiers` prints."""
    with tempfile.TemporaryDirectory() as name:
        # These decide the selection. cibuildwheel would reject a byte-order mark.
        directory = Path(name)
        (directory / "pyproject.toml").write_text(tomlkit.dumps(project.pyproject), "utf-8")
        for path in filter(Path.exists, (project.root / "setup.cfg", project.root / "setup.py")):
            shutil.copy(path, directory)
        result = process.run(
            [*_PROGRAM, *options, own.write(directory), "--print-build-identifiers"],
            cwd=directory,
            env={**(variables or clean_variables()), "PYTHONIOENCODING": "utf-8"},
            check=False,
        )
    if result.returncode:
        raise UsageError(f"{project.root}: {result.tail().strip()}")
    return [line for line in result.output.splitlines() if "-" in line and " " not in line]


def of_platforms(project: Project, names: Iterable[str], for_workflow: bool) -> list[str]:
    """What the project builds for some platforms of the catalogue. Any machine can tell.

    The workflow also gets the other architectures that their runners build, and it ignores this
    machine's `CIBW_` variables, so that all of its jobs agree.
    """
    own, names = OwnSettings.read(project.root), set(names)
    every = {identifiers.tag_of(entry): name for name, entry in project.catalogue.platforms.items()}
    tags = {identifiers.tag_of(project.catalogue.platforms[name]) for name in names}
    archs: dict[str, set[str]] = {}
    for tag in tags:
        archs.setdefault(identifiers.system(tag), set()).add(identifiers.architecture(tag))
    variables = clean_variables()
    more: Sequence[str] = ()
    if for_workflow:
        variables = {k: v for k, v in variables.items() if not k.startswith("CIBW_")}
        more = project.config.ci.more_platforms
        for system in (*archs, *more):
            for word in own.architectures(system, project.preset.archs):
                found = _RELATIVE[word].get(system, []) if word in _RELATIVE else [word]
                archs.setdefault(system, set()).update(found)

    def of_system(system: str) -> list[str]:
        options = [f"--platform={system}", f"--archs={' '.join(sorted(archs[system])) or 'all'}"]
        return ask(project, own, options, variables)

    def is_wanted(tag: str) -> bool:
        is_extra = tag not in every and identifiers.built_on(tag) in names
        return tag in tags or is_extra or identifiers.system(tag) in more

    with ThreadPoolExecutor() as pool:
        selected = [each for found in pool.map(of_system, sorted(archs)) for each in found]
    return [each for each in selected if is_wanted(identifiers.tag(each))]


def command(own: OwnSettings, builds: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """A command and its variables that build exactly `builds`, which share a tag."""
    tag = identifiers.tag(builds[0])
    system = identifiers.system(tag)
    variables = build_variables() | {
        "PYTHONIOENCODING": "utf-8",
        variable("build"): " ".join(builds),
        variable("skip"): "",
        variable("enable"): "all",
    }
    # cibuildwheel looks for uv on PATH; for Linux too, where it runs `audit-command` with it.
    wants_uv = any("uv" in own.choice("build-frontend", system, each) for each in builds)
    if wants_uv and not shutil.which("uv"):
        variables["PATH"] = os.pathsep.join([*os.get_exec_path(), str(on_demand.uv().parent)])
    options = [f"--platform={system}", f"--archs={identifiers.architecture(tag)}"]
    return [*_PROGRAM, *options], variables
