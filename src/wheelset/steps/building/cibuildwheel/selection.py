"""Which of cibuildwheel's builds belong to a platform. Any machine can tell, for any platform."""

import shutil
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import tomlkit

from wheelset.planning.catalogue.platforms import machine
from wheelset.planning.plan import PlatformPlan
from wheelset.planning.project import Project
from wheelset.steps.building.cibuildwheel import own
from wheelset.system import process
from wheelset.system.environments import clean_variables
from wheelset.system.errors import UsageError


def command(platform: PlatformPlan, base: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """A command and its variables that narrow the project's selection to one platform."""
    arch = machine(platform.os, platform.arch)
    variables = {**base, "PYTHONIOENCODING": "utf-8"}
    own.append(variables, "skip", "", "*-manylinux_*" if platform.musl else "*-musllinux_*")
    # -P: the project's folder may hold a `build.py`, or another name that cibuildwheel imports.
    program = [sys.executable, "-P", "-m", "cibuildwheel"]
    return [*program, f"--platform={platform.os}", f"--archs={arch}"], variables


def identifiers(
    project: Project, platform: PlatformPlan, *, with_variables: bool = True
) -> list[str]:
    """What the project builds there. `with_variables` lets this machine's `CIBW_` ones count."""
    base = {k: v for k, v in clean_variables().items() if with_variables or "CIBW_" not in k}
    words, variables = command(platform, base)
    words.append("--print-build-identifiers")
    with tempfile.TemporaryDirectory() as folder:
        # These three decide the selection. cibuildwheel would reject a byte-order mark.
        Path(folder, "pyproject.toml").write_text(tomlkit.dumps(project.pyproject), "utf-8")
        for path in filter(Path.exists, (project.root / "setup.cfg", project.root / "setup.py")):
            shutil.copy(path, folder)
        result = process.run(words, cwd=Path(folder), env=variables, check=False)
    if result.returncode:
        raise UsageError(f"{project.root}: {result.tail().strip()}")
    return [line for line in result.output.splitlines() if "-" in line and " " not in line]


def nothing_for(*platforms: str) -> str:
    return (
        "the project's `requires-python`, and cibuildwheel's `build` and `skip`, select nothing "
        f"for {', '.join(platforms)}"
    )
