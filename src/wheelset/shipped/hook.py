"""cibuildwheel runs this before each build, with the Python and in the container of that build.

It reads its request from a variable, prepares the build, and reports on one marked line. Like the
loader, it has only the standard library of Python 3.9.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

REQUEST = "WHEELSET_REQUEST"
MARK = "wheelset found: "

_INSTALLERS = {
    "dnf": ["dnf", "install", "--assumeyes"],
    "yum": ["yum", "install", "--assumeyes"],
    "apk": ["apk", "add"],
}


def main() -> int:
    request = json.loads(os.environ[REQUEST])
    folder = Path(request["folder"])
    # The same paths for every build let them share compiled code, but no build may see another's.
    for name in ("bin", "objects", "requirements"):
        shutil.rmtree(folder / name, ignore_errors=True)
    (folder / "bin").mkdir(parents=True)

    _install(request["packages"], folder / "tried")
    if os.environ["CIBUILDWHEEL_BUILD_IDENTIFIER"] in request["fixed_requirements"]:
        _upgrade_frontend()
    compiler = shlex.split(os.environ.get("CC") or "cc") if sys.platform != "win32" else []
    programs = {"CC": compiler, **{tool: [tool] for tool in request["tools"]}}
    finding: dict[str, Any] = {
        "versions": {role: _version(words) for role, words in programs.items() if words},
        "missing": [tool for tool in request["tools"] if not shutil.which(tool)],
        "refusal": _refusal(compiler, request["flags"]) if compiler else None,
    }
    print(MARK + json.dumps(finding), flush=True)
    _cache_compilers(folder / "bin")
    _wrap_repair(folder / "bin", request["excluded"])
    return 1 if finding["missing"] or finding["refusal"] else 0


def _output(command: list[str]) -> tuple[int, list[str]]:
    try:
        result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError:
        return 0, []  # the build will say so, if it needs the program
    return result.returncode, (result.stdout + result.stderr).splitlines()


def _version(command: list[str]) -> str:
    lines = _output([*command, "--version"])[1]
    return next((line.strip() for line in lines if re.search(r"\d\.\d", line)), "unknown")


def _refusal(compiler: list[str], flags: list[str]) -> str | None:
    failed, lines = _output([*compiler, *flags, "-x", "c", "-E", os.devnull])
    return next((line for line in lines if "error" in line), "it failed") if failed else None


def _install(packages: dict[str, dict[str, list[str]]], tried: Path) -> None:
    """Try the image's package manager, once, for each program that is missing."""
    manager = next(filter(shutil.which, _INSTALLERS), None)
    if manager and not tried.exists():
        tried.touch()
        for program, names in packages.items():
            if manager in names and not shutil.which(program):
                subprocess.run([*_INSTALLERS[manager], *names[manager]])


def _upgrade_frontend() -> None:
    usage = _output([sys.executable, "-I", "-m", "build", "--help"])[1]
    if not any("--env-dir" in line for line in usage):
        pip = [sys.executable, "-m", "pip"] if shutil.which("pip") else ["uv", "pip"]
        subprocess.run([*pip, "install", "--upgrade", "build"], check=True)


def _cache_compilers(folder: Path) -> None:
    """Under a compiler's name, ccache runs the next program of that name on PATH."""
    ccache = shutil.which("ccache")
    if ccache and sys.platform != "win32":
        for name in filter(shutil.which, ("cc", "c++", "gcc", "g++", "clang", "clang++")):
            (folder / name).symlink_to(ccache)


def _wrap_repair(folder: Path, excluded: list[str]) -> None:
    """Add our arguments to the project's repair command, whatever else that does."""
    if sys.platform == "win32":
        if excluded:
            line = f'@python -m delvewheel %* --exclude "{";".join(excluded)}"\r\n'
            (folder / "delvewheel.cmd").write_bytes(line.encode())
    elif auditwheel := shutil.which("auditwheel"):
        more = shlex.join(["--disable-isa-ext-check", *(f"--exclude={each}" for each in excluded)])
        (folder / "auditwheel").write_text(
            "#!/bin/sh\n"
            f'case " $* " in *" repair "*) set -- "$@" {more} ;; esac\n'
            f'exec {shlex.quote(auditwheel)} "$@"\n'
        )
        (folder / "auditwheel").chmod(0o755)


if __name__ == "__main__":
    sys.exit(main())
