"""Making a built wheel self-contained, under the platform tag that is true of it."""

import os
import re
import sys
import sysconfig
from collections.abc import Mapping, Sequence
from pathlib import Path

from wheelset.formats import wheels
from wheelset.planning.catalogue.platforms import machine
from wheelset.planning.plan import PlatformPlan
from wheelset.shipped.builder import macho_rpaths, rpaths
from wheelset.shipped.loader.gpu.api_table import APIS, api_of
from wheelset.steps.building.cross_compile import retarget
from wheelset.system import files, host, process
from wheelset.workspace import cross, msvc
from wheelset.workspace.recipe import Recipe

_CXX_RUNTIME = {"linux": "libstdc++.so.6", "windows": "libstdc++-6.dll"}


def excluded(recipe: Recipe) -> list[str]:
    """Globs of the libraries that are not bundled: the driver's, vendor's and dependency's."""
    platform, variant = recipe.platform, recipe.variant
    names = list(recipe.dependency.libraries if recipe.dependency else ())
    if platform.os == "windows":
        names += [
            name.lower() for api in APIS.values() for name in api.libraries.get("windows", ())
        ]
    if variant.backend:
        names += platform.backends[variant.backend].system_libraries
        for runtime in recipe.catalogue.runtimes.values():
            if runtime.api == api_of(variant.backend):
                names += [
                    g for g in runtime.files if g.endswith(".dll") == (platform.os == "windows")
                ]
    return names


def repair(wheel: Path, out: Path, recipe: Recipe, state: Path, build: Path) -> list[str]:
    """Write the repaired wheel into `out`. Returns the paths of the libraries that it bundled."""
    platform = recipe.platform
    if platform.cross:
        wheel = retarget(wheel, platform)
    environment = {
        **os.environ,
        **recipe.variant.options.environment,
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]),
        # With it, delvewheel also leaves its command line, and so this directory, out of the wheel.
        "SOURCE_DATE_EPOCH": str(wheels.source_date()),
    }
    if platform.os == "linux":
        removed = rpaths.fix(wheel, host.bundled("patchelf"), str(state), build)
        environment = rpaths.library_path(removed, environment)
    tool = {"linux": _auditwheel, "windows": _delvewheel, "macos": _delocate}[platform.os]
    repaired, output = tool(wheel, platform, excluded(recipe), environment)
    repaired.rename(out / repaired.name)
    return re.findall(r"(?:Grafting: |copying |Copying library )(.+?) (?:->|to) ", output)


def _auditwheel(
    wheel: Path, platform: PlatformPlan, excluded: Sequence[str], environment: Mapping[str, str]
) -> tuple[Path, str]:
    # auditwheel keeps the tag that the backend claimed, and needs a manylinux one to assume glibc
    # for a binary that links to no C library. So rename to a dummy tag, and strip it afterwards.
    stem = wheel.name.rpartition("-")[0]
    dummy = f"linux_{platform.arch}" if platform.musl else f"manylinux_99_0_{platform.arch}"
    wheel = wheel.rename(wheel.with_name(f"{stem}-{dummy}.whl"))
    arguments = ["auditwheel", "--verbose", "repair", *rpaths.auditwheel_arguments(excluded)]
    if platform.cross:
        arguments.append(f"--ldpaths={_runtime_directories(platform)}")
    result, output = _run(arguments, wheel, environment)
    tags = [tag for tag in result.stem.rpartition("-")[2].split(".") if tag != dummy]
    return result.rename(result.with_name(f"{stem}-{'.'.join(tags)}.whl")), output


def _delvewheel(
    wheel: Path, platform: PlatformPlan, excluded: Sequence[str], environment: Mapping[str, str]
) -> tuple[Path, str]:
    arguments = ["delvewheel", "repair", "-v", *rpaths.delvewheel_arguments(excluded)]
    own = (
        [_runtime_directories(platform)]
        if platform.cross
        else msvc.runtime_directories(platform.arch)
    )
    return _run([*arguments, *(f"--add-path={each}" for each in own)], wheel, environment)


def _delocate(
    wheel: Path, platform: PlatformPlan, excluded: Sequence[str], environment: Mapping[str, str]
) -> tuple[Path, str]:
    if platform.cross:
        return wheel, ""  # delocate needs Apple's tools, and no library for macOS is here to copy
    macho_rpaths.fix(wheel)
    architecture = machine(platform.os, platform.arch)
    arguments = ["delocate.cmd.delocate_wheel", "-v", "--require-archs", architecture]
    return _run([*arguments, *rpaths.delocate_arguments(excluded)], wheel, environment)


def _run(arguments: Sequence[str], wheel: Path, environment: Mapping[str, str]) -> tuple[Path, str]:
    """Run a repair tool's module. Returns the wheel that it wrote, and its output."""
    directory = files.empty_directory(wheel.parent / "repaired")
    command = [sys.executable, "-m", *arguments, "--wheel-dir", str(directory), str(wheel)]
    output = process.run(command, env=environment).output
    (result,) = directory.iterdir()
    return result, output


def _runtime_directories(platform: PlatformPlan) -> str:
    """Where a cross compiler keeps the libraries that its programs need."""
    target = cross.target(platform.name)
    question = [*target.commands["CC"], f"-print-file-name={_CXX_RUNTIME[platform.os]}"]
    answer = process.run(question, env=os.environ | {"PATH": host.search_path()})
    return os.pathsep.join([os.path.dirname(answer.output.strip()), f"{target.sysroot}/lib"])
