"""Giving a level to rustc, and sharing what cargo builds between the levels."""

import os
import re
from pathlib import Path

from wheelset.planning.plan import PlatformPlan
from wheelset.shipped.builder import prepare, rustc
from wheelset.system import files
from wheelset.workspace.recipe import Buildable, Recipe
from wheelset.workspace.source import Source
from wheelset.workspace.work import Work

# These ask cargo where its outputs are. A project's own script may look in `target/release`.
_FRONT_ENDS = re.compile(r"maturin|setuptools[-_]rust", re.IGNORECASE)


def is_used(source: Source) -> bool:
    return any(path.rpartition("/")[2] == "Cargo.toml" for path in source.paths)


def is_required(project: Buildable) -> bool:
    """Whether the build is sure to call cargo. Vendored C libraries often hold unused crates."""
    return _has_front_end(project) or (project.root / "Cargo.toml").is_file()


def flags(recipe: Recipe) -> list[str]:
    """The level's flags for rustc."""
    platform, variant, catalogue = recipe.platform, recipe.variant, recipe.catalogue
    present = catalogue.level_features(variant.level)
    # Windows and macOS assume more than the baseline.
    if recipe.is_ordinary or (not present and platform.os != "linux"):
        return []
    # LLVM knows x86's levels by GCC's names, and tunes for them. For Arm it has only features.
    named = catalogue.levels[variant.level].flags_for("gnu") or ()
    result = [f"-Ctarget-cpu={f.partition('=')[2]}" for f in named if f.startswith("-march=x86-64")]
    # Its tuning for v4 keeps vectors to 256 bits. GCC's does not, and the features are all listed.
    result = [flag.replace("x86-64-v4", "x86-64-v3") for flag in result]
    if features := catalogue.rust_features(platform.arch, present):
        result.append("-Ctarget-feature=" + ",".join(f"+{name}" for name in features))
    return result


def variables(platform: PlatformPlan) -> dict[str, str]:
    if platform.compiler == "msvc":
        return {}
    # Cargo would otherwise remember the target features of the level before.
    return {"RUSTC_WRAPPER": rustc.WRAPPER, "CARGO_CACHE_RUSTC_INFO": "0"}


def explicit_target(recipe: Recipe) -> dict[str, str]:
    """Without one, `unwrapped_flags` reach build scripts too, and those run on this machine."""
    platform = recipe.platform
    is_needed = platform.compiler == "msvc" and _has_front_end(recipe.project)
    if is_needed and platform.builder == "cibuildwheel":  # the other has `with_shared_cache`
        return {"CARGO_BUILD_TARGET": f"{platform.arch}-pc-windows-msvc"}
    return {}


def unwrapped_flags(recipe: Recipe) -> dict[str, str]:
    """Windows has no wrappers. Cargo reads one source of flags, so add to the one in use."""
    project, source, platform = recipe.project, recipe.source, recipe.platform
    if platform.compiler != "msvc":
        return {}
    name = "CARGO_BUILD_RUSTFLAGS"
    if "RUSTFLAGS" in os.environ or "RUSTFLAGS" in f"{project.own_tables}":
        name = "RUSTFLAGS"
    elif re.search(r"\[target\.[^\n]*(windows|msvc)[^\[]*rustflags", source.build_text):
        name = f"CARGO_TARGET_{platform.arch.upper()}_PC_WINDOWS_MSVC_RUSTFLAGS"
    return {name: " ".join(flags(recipe))}


def with_shared_cache(recipe: Recipe, work: Work, environment: dict[str, str]) -> dict[str, str]:
    """An environment in which the levels share build scripts, procedural macros and their crates.

    With an explicit target, cargo keeps those apart from the code that ships. It cannot see the
    wrapper's flags, so that code is deleted here, and no level can get another's.
    """
    platform = recipe.platform
    if not _has_front_end(recipe.project) or platform.cross:
        # The user's own directory would hold the code of another level.
        return {name: value for name, value in environment.items() if name != "CARGO_TARGET_DIR"}
    lines = prepare.ask([environment.get("RUSTC") or "rustc", "-vV"], environment)[1]
    host = next((line.split()[1] for line in lines if line.startswith("host: ")), None)
    if host is None:
        return environment
    # Cargo goes by modification times, which an edit can set back.
    cache = work.own / "cargo"
    marker = cache / f"source-{recipe.source.build_digest}"
    if not marker.exists():
        files.empty_directory(cache)
        marker.touch()
    target = environment.get("CARGO_BUILD_TARGET") or host
    for path in cache.iterdir():
        if path.is_dir() and (path.name.startswith(platform.arch) or path.name == target):
            files.remove(path)
    return environment | {"CARGO_TARGET_DIR": str(cache), "CARGO_BUILD_TARGET": target}


def in_place(project: Buildable, directory: Path) -> dict[str, str]:
    """Variables for an editable build, which `directory` keeps apart from those of other levels."""
    if not _has_front_end(project):
        return {}
    # setuptools-rust would build an editable install without optimisation.
    return {"CARGO_TARGET_DIR": str(directory), "SETUPTOOLS_RUST_CARGO_PROFILE": "release"}


def _has_front_end(project: Buildable) -> bool:
    return bool(_FRONT_ENDS.search(" ".join([project.build_backend, *project.build_requires])))
