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

    from .compiler import Settings

WRAPPER = "wheelset-rustc"


def main(settings: Settings, rustc: str, given: list[str]) -> int:
    words, notes = arguments(settings, given, os.environ)
    crate = _value(given, "--crate-name")
    if "--print=cfg" not in given:
        state.note(settings["state"], f"the crate {crate}", notes)
    os.execvp(rustc, [rustc, *words])


def arguments(
    settings: Settings, given: list[str], environment: Mapping[str, str]
) -> tuple[list[str], dict[str, list[str]]]:
    """rustc's real arguments, and what to note about them."""
    rust = settings["rust"]
    if not _is_for_wheel(given, rust["arch"], environment):
        return given, {}
    words: list[str] = []
    dropped = []
    for word in given:
        is_apart = words[-1:] in (["-C"], ["--codegen"])
        option = word if is_apart else word.removeprefix("-C").removeprefix("--codegen=")
        key, _, value = option.partition("=") if is_apart or option != word else ("", "", "")
        key = key.strip().replace("_", "-")
        if key not in ("target-cpu", "target-feature"):
            words.append(word)
            continue
        if is_apart:
            words.pop()
        values = value.split(",")
        beyond = [v for v in values if key == "target-cpu" or v.removeprefix("+") in rust["beyond"]]
        dropped += [f"-C {key}={v}" for v in beyond if f"-C{key}={v}" not in rust["flags"]]
        words += [f"-C{key}={v}" for v in values if v not in beyond]
    # Panic messages hold the paths of source files.
    words += [f"--remap-path-prefix={home}=./" for home in settings["homes"]]
    how = "optimised" if _is_optimised(given) else "unoptimised"
    return [*words, *rust["flags"]], {"dropped": dropped, "compiled": [how]}


def _is_for_wheel(words: list[str], arch: str, environment: Mapping[str, str]) -> bool:
    """Whether this code may ship. Cargo also asks for the target's features, for build scripts."""
    if target := _value(words, "--target"):
        return target.startswith(arch)
    crate = _value(words, "--crate-name")
    machine = os.uname().machine.replace("arm64", "aarch64")
    if not crate or environment.get("CARGO_BUILD_TARGET") or machine != arch:
        return False
    if "--print=cfg" in words:
        return True
    kind = _value(words, "--crate-type")
    if crate.startswith("build_script_") or kind == "proc-macro":
        return False
    # With no explicit target, only this tells the dependencies of those from the project's own.
    return _is_optimised(words) or kind in ("cdylib", "staticlib", "bin")


def _is_optimised(words: list[str]) -> bool:
    return "-O" in words or any("opt-level=" in word and word[-1] != "0" for word in words)


def _value(words: list[str], option: str) -> str:
    for word, following in zip(words, [*words[1:], ""]):
        if word == option:
            return following
        if word.startswith(f"{option}="):
            return word.partition("=")[2]
    return ""
