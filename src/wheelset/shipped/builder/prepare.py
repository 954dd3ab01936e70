"""Setting up one build: asking its tools about themselves, and wrapping its compilers."""

from __future__ import annotations

import hashlib
import marshal
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, cast

from . import rustc, state

if TYPE_CHECKING:
    from .compiler import Program, Settings

_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++", "gfortran")
_LAUNCHERS = ("ccache", "sccache")
ROLES = ("CC", "CXX", "FC")
CUDA_LAUNCHER = "wheelset-cuda-launcher"


class Rust(TypedDict):
    arch: str
    flags: list[str]
    """The level's flags for rustc."""
    beyond: list[str]
    """The target features that the level lacks."""


class BaselineSources(TypedDict):
    names: list[str]
    """Globs."""
    paths: list[str]
    """How each file's path ends."""
    variant: list[str]
    level: list[str]
    """The flags of the variant, and of the level, that these files are compiled as."""


class Request(TypedDict):
    directory: str
    """For the wrappers. Its `bin` leads the build's PATH."""
    private: str
    flags: list[str]
    """The level's flags."""
    spelt_out: list[str]
    """The same, feature by feature, for compilers that are older than the level's name."""
    baseline: list[str]
    """The flags of the release's lowest level."""
    variant: list[str]
    baseline_sources: BaselineSources
    inject: list[str]
    enforce: bool
    tests_cpu: bool
    """Whether the project's source asks the CPU for its features."""
    rust: Rust
    state: str | None
    """None where it is in the directory that CCACHE_DIR names."""
    listing: str
    reads: str | None


def ask(command: Sequence[str], environment: Mapping[str, str]) -> tuple[int, list[str]]:
    """A program's exit code and output. One that is missing is left for the build to report."""
    with tempfile.TemporaryDirectory() as directory:  # zig leaves an object file wherever it runs
        try:
            result = subprocess.run(
                command, capture_output=True, errors="replace", env=environment, cwd=directory
            )
        except OSError:
            return 0, []
    return result.returncode, (result.stdout + result.stderr).splitlines()


def version(command: Sequence[str], environment: Mapping[str, str]) -> str:
    lines = ask([*command, "--version"], environment)[1]
    return next((line.strip() for line in lines if re.search(r"\d\.\d", line)), "unknown")


def unsupported(
    compiler: Sequence[str], flags: Sequence[str], environment: Mapping[str, str]
) -> str | None:
    """The compiler's error about flags that it does not know."""
    failed, lines = ask([*compiler, *flags, "-x", "c", "-E", os.devnull], environment)
    errors = [line for line in lines if "error" in line]
    return (errors or lines[-1:] or ["it failed"])[0] if failed else None


def unknown_architectures(
    program: str, architectures: Sequence[str], environment: Mapping[str, str]
) -> list[str]:
    """The GPU architectures that nvcc or hipcc cannot build."""
    if Path(program).stem == "nvcc":
        known = ask([program, "--list-gpu-code"], environment)[1]
        plain = {each: "sm_" + each.partition("_")[2].rstrip("af") for each in architectures}
        return [each for each in architectures if known and plain[each] not in known]
    flags = [f"--offload-arch={each}" for each in architectures]
    lines = ask([program, *flags, "-x", "hip", "-###", "-c", os.devnull], environment)[1]
    errors = " ".join(line for line in lines if "error:" in line)
    return [each for each in architectures if f"'{each}'" in errors]


def compilers(request: Request, environment: Mapping[str, str]) -> str | None:
    """Write the wrappers. Returns the compiler's error if it cannot build the level."""
    directory = Path(request["directory"], "bin")
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    if sys.platform == "win32":
        return None
    entries = environment.get("PATH", "").split(os.pathsep)
    path = os.pathsep.join(entry for entry in entries if entry != str(directory))
    environment = {**environment, "PATH": path}

    respell: dict[str, list[str]] = {}
    compiler = shlex.split(environment.get("CC") or "cc")
    if error := unsupported(compiler, request["flags"], environment):
        if not request["spelt_out"] or unsupported(compiler, request["spelt_out"], environment):
            return error
        respell = {f: request["spelt_out"] for f in request["flags"] if f.startswith("-march=")}

    settings: Settings = {
        "programs": _programs(environment),
        "path": path,
        "inject": request["inject"],
        "variant": request["variant"],
        "enforce": request["enforce"],
        "level": request["flags"],
        "baseline": request["baseline"],
        "baseline_sources": request["baseline_sources"],
        "tests_cpu": request["tests_cpu"],
        "rust": request["rust"],
        "homes": _homes(request),
        "state": request["state"] or shared_state(environment),
        "start_files": _start_files(compiler, directory.with_name("start"), environment),
        "respell": respell,
        "ccache": shutil.which("ccache", path=path),
        "listing": request["listing"],
        "private": os.path.join(request["private"], ""),
        "reads": request["reads"],
    }
    stored = directory.with_name("compilers")
    stored.write_bytes(marshal.dumps(cast("dict[str, str]", settings)))
    Path(f"{stored}.macros").unlink(missing_ok=True)
    wrapper = [*command_for("compiler"), str(stored)]
    # A cache in front of these scripts knows them by their content, and cannot see the flags.
    digest = hashlib.sha256(repr(settings).encode(errors="replace")).hexdigest()
    for name in (*settings["programs"], rustc.WRAPPER):
        script(directory / name, f'# {digest}\nexec {shlex.join([*wrapper, name])} "$@"')
    if settings["ccache"]:  # build systems put it in front by themselves
        real = shlex.quote(settings["ccache"])
        script(directory / "ccache", f'case "$1" in -*|"") exec {real} "$@" ;; esac\nexec "$@"')
    script(directory / CUDA_LAUNCHER, _cuda_launcher(settings))
    return None


def _cuda_launcher(settings: Settings) -> str:
    """ccache knows nvcc's host compiler by the `gcc` on PATH, and each wrapper is a new file."""
    if not settings["ccache"]:
        return 'exec "$@"'
    identities = "".join(program["identity"] for program in settings["programs"].values())
    environment = {
        "CCACHE_PATH": settings["path"],
        "CCACHE_NAMESPACE": hashlib.sha256(identities.encode()).hexdigest(),
        "OBJCPLUS_INCLUDE_PATH": f"/wheelset/{settings['listing']}",  # as in `compiler`
    }
    exports = [f"export {name}={shlex.quote(value)}" for name, value in environment.items()]
    return "\n".join([*exports, f'exec {shlex.quote(settings["ccache"])} "$@"'])


def command_for(module: str) -> list[str]:
    """The command that calls `main` of one of these modules, whatever Python's settings are."""
    here = Path(__file__).parent
    code = (
        f"import sys; sys.path.append({str(here.parent)!a}); "
        f"from {here.name}.{module} import main; sys.exit(main())"
    )
    return [sys.executable, "-ISc", code]


def shared_state(environment: Mapping[str, str]) -> str:
    return os.path.join(environment.get("CCACHE_DIR", os.devnull), state.NAME)


def _start_files(
    compiler: list[str], directory: Path, environment: Mapping[str, str]
) -> str | None:
    """Before GCC 13, a library that is linked with fast maths changes the whole process."""
    question = [*compiler, "-###", "-shared", "-ffast-math", os.devnull]
    if "crtfastmath" not in "".join(ask(question, environment)[1]):
        return None
    directory.mkdir(exist_ok=True)
    (directory / "crtfastmath.o").write_text("/* Linkers read text as a script. */\n")
    return os.path.join(directory, "")


def _homes(request: Request) -> tuple[str, ...]:
    """A container has the source in /project, and so the whole file system is private."""
    is_container = request["private"] == "/"
    homes = ["/project", request["directory"]] if is_container else [request["private"]]
    return tuple(os.path.join(home, "") for home in homes)


def script(path: Path, body: str) -> None:
    path.write_bytes(os.fsencode(f"#!/bin/sh\n{body}\n"))
    path.chmod(0o755)


def named_compiler(setting: str) -> str | None:
    """The compiler in a value of CC, which may have a launcher before it and flags after."""
    return next((w for w in shlex.split(setting) if os.path.basename(w) not in _LAUNCHERS), None)


def _programs(environment: Mapping[str, str]) -> dict[str, Program]:
    settings = [sysconfig.get_config_var(role) or "" for role in ROLES]
    settings += [environment.get(role, "") for role in ROLES]
    programs: dict[str, Program] = {}
    for word in (*_COMPILERS, *filter(None, map(named_compiler, settings))):
        found = (shutil.which(word, path=entry) for entry in environment["PATH"].split(os.pathsep))
        real = next((p for p in found if p and Path(p).resolve().name not in _LAUNCHERS), None)
        if real:
            name = os.path.basename(word)
            programs[name] = {
                "path": os.path.abspath(real),
                "identity": _identity(real, environment),
                "fortran": "fort" in name or "flang" in name,
            }
    return programs


def _identity(path: str, environment: Mapping[str, str]) -> str:
    with open(path, "rb") as file:
        start = file.read(1 << 16)
    facts: tuple[object, ...] = (os.stat(path).st_size, os.stat(path).st_mtime_ns)
    if start.startswith(b"#!"):  # it can stay the same while the compiler behind it changes
        facts = (start, version([path], environment))
    return hashlib.sha256(ascii((os.path.realpath(path), facts)).encode()).hexdigest()
