"""What cibuildwheel runs before each build, with the Python and in the container of that build.

It reads its request from an environment variable, and reports on one marked line.
"""

from __future__ import annotations

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import TypedDict

from . import nvcc, prepare, toolkits

REQUEST = "WHEELSET_REQUEST"
MARK = "wheelset found: "

_INSTALLERS = {
    "dnf": ["dnf", "install", "--assumeyes"],
    "yum": ["yum", "install", "--assumeyes"],
    "apk": ["apk", "add"],
}


class Request(TypedDict):
    compilers: prepare.Request
    tools: list[str]
    toolkit: toolkits.Wanted | None
    fetched: str | None
    """Where wheelset's own copy of the toolkit is, if it has one."""
    architectures: list[str]
    packages: dict[str, dict[str, list[str]]]
    """For programs and files that may be missing, what each package manager calls them."""
    excluded: list[str]
    fixed_requirements: list[str]


class Finding(TypedDict):
    versions: dict[str, str]
    missing: dict[str, str]
    """Each tool or toolkit that the build lacks, with the detail."""
    unsupported: str | None


def main() -> int:
    request: Request = json.loads(os.environ[REQUEST])
    directory = Path(request["compilers"]["directory"])
    # The same paths for every build let them share compiled code, but no build may see another's.
    for name in ("objects", "requirements", nvcc.TOOLKIT):
        shutil.rmtree(directory / name, ignore_errors=True)
    directory.mkdir(parents=True, exist_ok=True)
    _install(request["packages"], directory / "tried")
    if os.environ["CIBUILDWHEEL_BUILD_IDENTIFIER"] in request["fixed_requirements"]:
        _upgrade_frontend()

    missing, gpu_compiler = _find_tools(request)
    shared = prepare.shared_state(os.environ)
    error = prepare.compilers(request["compilers"], os.environ, shared, gpu_compiler)
    compiler = prepare.command_of("CC", os.environ) or ["cc"] if sys.platform != "win32" else []
    programs = {"CC": compiler, **{tool: [tool] for tool in request["tools"]}}
    finding: Finding = {
        "versions": {role: prepare.version(c, os.environ) for role, c in programs.items() if c},
        "missing": missing,
        "unsupported": error,
    }
    print(MARK + json.dumps(finding), flush=True)
    wrap_repair(directory / "bin")
    return 1 if finding["missing"] or error else 0


def _find_tools(request: Request) -> tuple[dict[str, str], Path | None]:
    """What is missing, and the toolkit's compiler."""
    program = None
    missing = {tool: "it is not on PATH" for tool in request["tools"] if not shutil.which(tool)}
    if wanted := request["toolkit"]:
        try:
            first = Path(request["fetched"]) if request["fetched"] else None
            program = toolkits.find(wanted, os.environ, first).program
        except LookupError as error:
            missing.pop(wanted["program"] or "", None)
            return {**missing, wanted["name"]: str(error)}, None
        if program and (
            unknown := prepare.unknown_architectures(
                str(program), request["architectures"], os.environ
            )
        ):
            missing[wanted["name"]] = f"its {program.name} cannot build {', '.join(unknown)}"
    return missing, program


def _install(packages: dict[str, dict[str, list[str]]], tried: Path) -> None:
    """Try the image's package manager, once, for each program or file that is missing."""
    manager = next(filter(shutil.which, _INSTALLERS), None)
    if manager and not tried.exists():
        tried.touch()
        for needed, names in packages.items():
            if manager in names and not (shutil.which(needed) or os.path.isfile(needed)):
                subprocess.run([*_INSTALLERS[manager], *names[manager]])


def _upgrade_frontend() -> None:
    usage = prepare.ask([sys.executable, "-I", "-m", "build", "--help"], os.environ)[1]
    if not any("--env-dir" in line for line in usage):
        pip = [sys.executable, "-m", "pip"] if shutil.which("pip") else ["uv", "pip"]
        subprocess.run([*pip, "install", "--upgrade", "build"], check=True)


def wrap_repair(directory: Path) -> None:
    """Put `repair.py` in front of each repair tool."""
    for real in filter(None, map(shutil.which, ("auditwheel", "delocate-wheel", "delvewheel"))):
        command = [*prepare.command_for("repair"), real]
        if sys.platform == "win32":
            line = subprocess.list2cmdline(command).replace("%", "%%")
            (directory / f"{Path(real).stem}.cmd").write_text(f"@{line} %*\n", encoding="oem")
        elif " " in sys.executable:  # which a `#!` line cannot name
            prepare.script(directory / Path(real).name, f'exec {shlex.join(command)} "$@"')
        else:  # macOS would hide the DYLD_LIBRARY_PATH of the project's command from /bin/sh
            code = f"import sys; sys.argv.insert(1, {real!a})\n{command[2]}"
            prepare.script(directory / Path(real).name, code, f"{sys.executable} -IS")
