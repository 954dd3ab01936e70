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
from itertools import dropwhile
from pathlib import Path
from typing import TypedDict, cast

from . import nvcc, rustc, state

_COMPILERS = ("cc", "c++", "gcc", "g++", "clang", "clang++", "gfortran")
_LAUNCHERS = ("ccache", "sccache")
ROLES = ("CC", "CXX", "FC")
LAUNCHER = "wheelset-launcher"
CUDA_LAUNCHER = "wheelset-cuda-launcher"


class Level(TypedDict):
    march: list[str]
    """The flags that give the compiler the level's instruction sets."""
    features: list[str]
    """The same, to add to a project's own `-march`: flags on x86, and suffixes on Arm."""
    others: list[str]
    has_fma: bool
    """Whether the level has FMA, and the architecture's baseline has not."""


class BaselineSources(TypedDict):
    paths: list[str]
    """Absolute, as the build sees them."""
    globs: list[str]
    """Of absolute paths."""
    names: list[str]
    """Globs of file names."""


class Common(TypedDict):
    directory: str
    """For the wrappers. Its `bin` leads the build's PATH."""
    homes: tuple[str, ...]
    """The directories of the source and of the object files, each with a final slash."""
    arch: str
    cross: bool
    """Whether this is a cross build. Compilers other than CC, CXX and FC then build its tools."""
    level: Level | None
    """None in the ordinary build."""
    baseline: Level
    baseline_sources: BaselineSources
    flags: list[str]
    """What every command gets besides the level."""
    rust_flags: list[str]
    overrides: list[str]
    overrides_native: bool
    exact: bool
    """Whether floating-point code must round as it does in the ordinary wheel."""
    ordinary_fuses: bool
    """Whether the ordinary wheel holds any FMA instruction."""
    strips: bool
    """Whether to leave debug information out."""
    listing: str
    """Changes when a file is added to the source."""


class Request(Common):
    architectures: list[str]
    """Those that nvcc builds whatever it is told. Empty to leave that to the project."""


class Program(TypedDict):
    path: str
    arguments: list[str]
    identity: str
    """Changes when the compiler does."""
    fortran: bool
    for_wheel: bool


class Settings(Common):
    programs: dict[str, Program]
    path: str
    """PATH without the wrappers."""
    state: str
    ccache: str | None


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


def compilers(
    request: Request, environment: Mapping[str, str], shared: str, cuda_compiler: Path | None = None
) -> str | None:
    """Write the wrappers. Returns the compiler's error if it cannot build the level.

    `shared` is the directory for their notes.
    """
    directory = Path(request["directory"], "bin")
    for name in ("bin", "units", nvcc.TOOLKIT):
        shutil.rmtree(directory.with_name(name), ignore_errors=True)
    directory.mkdir(parents=True)
    if sys.platform == "win32":
        return None
    entries = environment.get("PATH", "").split(os.pathsep)
    path = os.pathsep.join(entry for entry in entries if entry != str(directory))
    environment = {**environment, "PATH": path}

    compiler = command_of("CC", environment) or ["cc"]
    for level in filter(None, (request["baseline"], request["level"])):
        if error := unsupported(compiler, [*level["march"], *level["others"]], environment):
            # GCC 10, in manylinux2014, has every feature of the x86 levels and none of their names.
            is_named = any(flag.startswith("-march=x86-64-v") for flag in level["march"])
            level["march"] = ["-march=x86-64", *level["features"]]
            if not is_named or unsupported(compiler, level["march"], environment):
                return error

    settings = cast("Settings", {**request})
    settings["homes"] = tuple(request["homes"])
    settings["programs"] = _programs(environment, request["cross"])
    settings["path"], settings["state"] = path, shared
    settings["ccache"] = shutil.which("ccache", path=path)
    stored = directory.with_name("compilers")
    stored.write_bytes(marshal.dumps(cast("dict[str, str]", settings)))
    directory.with_name(state.MACROS).unlink(missing_ok=True)
    wrapper = shlex.join([*command_for("compiler"), str(stored)])
    # A cache in front of these scripts knows them by their content, and cannot see the flags.
    digest = hashlib.sha256(repr(settings).encode(errors="replace")).hexdigest()
    for name in (*settings["programs"], rustc.WRAPPER):
        script(directory / name, f'# {digest}\nexec {wrapper} {shlex.quote(name)} "$@"')
    # A compiler that a build names by its path reaches the wrapper through a launcher.
    cases = f"{shlex.quote(str(directory))}/*) ;;"
    cases += "" if request["cross"] else f' /*) exec {wrapper} "$@" ;;'
    script(directory / LAUNCHER, f'case "$1" in {cases} esac\nexec "$@"')
    if settings["ccache"]:  # build systems put ccache in front of the compiler by themselves
        cases = f'-*|"") exec {shlex.quote(settings["ccache"])} "$@" ;; {cases}'
        script(directory / "ccache", f'case "$1" in {cases} esac\nexec "$@"')
    script(directory / CUDA_LAUNCHER, _cuda_launcher(settings, request["architectures"]))
    if cuda_compiler and request["architectures"]:
        command = shlex.join([str(directory / CUDA_LAUNCHER), str(cuda_compiler)])
        own = nvcc.link_toolkit(cuda_compiler, directory.with_name(nvcc.TOOLKIT))
        script(own, f'exec {command} "$@"')
    return None


def _cuda_launcher(settings: Settings, architectures: list[str]) -> str:
    """ccache knows nvcc's host compiler by the `gcc` on PATH, and each wrapper is a new file."""
    command = [settings["ccache"]] if settings["ccache"] else []
    if architectures:
        command = [*command_for("nvcc"), "".join(command), " ".join(architectures)]
    identities = "".join(program["identity"] for program in settings["programs"].values())
    environment = {
        "CCACHE_PATH": settings["path"],
        "CCACHE_NAMESPACE": hashlib.sha256(identities.encode()).hexdigest(),
        "OBJCPLUS_INCLUDE_PATH": f"/wheelset/{settings['listing']}",  # as in `driver`
    }
    exports = [f"export {name}={shlex.quote(value)}" for name, value in environment.items()]
    return "\n".join([*exports, f'exec {shlex.join(command)} "$@"'])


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


def script(path: Path, body: str, interpreter: str = "/bin/sh") -> None:
    path.write_bytes(os.fsencode(f"#!{interpreter}\n{body}\n"))
    path.chmod(0o755)


def command_of(role: str, environment: Mapping[str, str]) -> list[str]:
    """The compiler that CC, CXX or FC names, with its arguments and without a launcher."""
    setting = environment.get(f"WHEELSET_{role}") or environment.get(role, "")
    return _without_launcher("" if setting == role_wrapper(role) else setting)


def role_wrapper(role: str) -> str:
    """The wrapper of the compiler in WHEELSET_CC or its like, where its name cannot be known."""
    return f"wheelset-{role.lower()}"


def _without_launcher(setting: str) -> list[str]:
    return list(dropwhile(lambda word: os.path.basename(word) in _LAUNCHERS, shlex.split(setting)))


def _programs(environment: Mapping[str, str], cross: bool) -> dict[str, Program]:
    """Each compiler that gets a wrapper, by the wrapper's name."""
    defaults = [_without_launcher(sysconfig.get_config_var(role) or "") for role in ROLES]
    commands = [(name, [name], not cross) for name in _COMPILERS]
    commands += [(os.path.basename(c[0]), c[:1], not cross) for c in defaults if c]
    for role, default in zip(ROLES, ("cc", "c++", "gfortran")):
        command = command_of(role, environment)
        if environment.get(role) == role_wrapper(role):
            commands.append((role_wrapper(role), command or [default], True))
        elif command:
            commands.append((os.path.basename(command[0]), command[:1], True))
    programs = {}
    for name, (word, *arguments), for_wheel in commands:
        found = (shutil.which(word, path=entry) for entry in environment["PATH"].split(os.pathsep))
        if real := next((p for p in found if p and Path(p).resolve().name not in _LAUNCHERS), None):
            programs[name] = program(real, environment)
            programs[name].update({"arguments": arguments, "for_wheel": for_wheel})
    return programs


def program(path: str, environment: Mapping[str, str]) -> Program:
    name = os.path.basename(path)
    return {
        "path": os.path.abspath(path),
        "arguments": [],
        "identity": _identity(path, environment),
        "fortran": "fort" in name or "flang" in name,
        "for_wheel": True,
    }


def _identity(path: str, environment: Mapping[str, str]) -> str:
    with open(path, "rb") as file:
        start = file.read(1 << 16)
    facts: tuple[object, ...] = (os.stat(path).st_size, os.stat(path).st_mtime_ns)
    if start.startswith(b"#!"):  # it can stay the same while the compiler behind it changes
        facts = (start, version([path], environment))
    return hashlib.sha256(ascii((os.path.realpath(path), facts)).encode()).hexdigest()
