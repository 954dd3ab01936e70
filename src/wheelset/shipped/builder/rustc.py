"""Stands in front of rustc, as cargo's RUSTC_WRAPPER.

RUSTFLAGS would displace the flags in the project's `.cargo/config.toml`. It would also reach build
scripts and procedural macros, which run on the build machine and are the same at every level.
"""

from __future__ import annotations

import os

from . import state

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from .prepare import Settings

WRAPPER = "wheelset-rustc"


def main(settings: Settings, rustc: str, given: list[str]) -> int:
    args, notes = arguments(settings, given, os.environ)
    crate = _value(given, "--crate-name")
    if "--print=cfg" not in given:
        state.note(settings["state"], f"the crate {crate}", notes)
    os.execvp(rustc, [rustc, *args])


def arguments(
    settings: Settings, given: list[str], environment: Mapping[str, str]
) -> tuple[list[str], dict[str, list[str]]]:
    """rustc's real arguments, and what to note about them."""
    expanded = [each for arg in given for each in _from_response_file(arg)]
    if not _is_for_wheel(expanded, settings["arch"], environment):
        return given, {}
    overrides = [flag.replace(" ", "") for flag in settings["overrides"]]
    overrides += ["-Ctarget-cpu=native"] * settings["overrides_native"]
    args: list[str] = []
    notes: dict[str, list[str]] = {"overridden": [], "kept": []}
    for arg in expanded:
        is_apart = args[-1:] in (["-C"], ["--codegen"])
        option = arg if is_apart else arg.removeprefix("-C").removeprefix("--codegen=")
        key, _, values = option.partition("=") if is_apart or option != arg else ("", "", "")
        key = key.strip().replace("_", "-")
        if key not in ("target-cpu", "target-feature"):
            args.append(arg)
            continue
        if is_apart:
            args.pop()
        for value in values.split(","):
            gives_way = f"-C{key}={value}" in overrides
            notes["overridden" if gives_way else "kept"].append(f"-C {key}={value}")
            args += [f"-C{key}={value}"] * (not gives_way)
    # Panic messages hold the paths of source files.
    args += [f"--remap-path-prefix={home}=./" for home in settings["homes"]]
    notes["compiled"] = ["optimised" if _is_optimised(args) else "unoptimised"]
    # The last target-cpu wins and features add up, so the project's own flags go last.
    return [*settings["rust_flags"], *args], notes


def _from_response_file(arg: str) -> list[str]:
    if arg[:1] != "@" or not os.path.isfile(arg[1:]):
        return [arg]
    with open(arg[1:], encoding="utf-8") as file:
        return file.read().splitlines()


def _is_for_wheel(args: list[str], arch: str, environment: Mapping[str, str]) -> bool:
    """Whether this code may ship. Cargo also asks for the target's features, for build scripts."""
    if target := _value(args, "--target"):
        return target.startswith(arch)
    crate = _value(args, "--crate-name")
    machine = os.uname().machine.replace("arm64", "aarch64")
    if not crate or environment.get("CARGO_BUILD_TARGET") or machine != arch:
        return False
    if "--print=cfg" in args:
        return True
    kind = _value(args, "--crate-type")
    if crate.startswith("build_script_") or kind == "proc-macro":
        return False
    # Without --target, a build script's dependencies differ only in that they are not optimised.
    return _is_optimised(args) or kind in ("cdylib", "staticlib", "bin")


def _is_optimised(args: list[str]) -> bool:
    return "-O" in args or any("opt-level=" in arg and arg[-1] != "0" for arg in args)


def _value(args: list[str], option: str) -> str:
    for arg, following in zip(args, [*args[1:], ""]):
        if arg == option:
            return following
        if arg.startswith(f"{option}="):
            return arg.partition("=")[2]
    return ""
