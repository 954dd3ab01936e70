"""Steering a build backend, which runs in this machine's Python, to another platform."""

import os
import shlex
import sysconfig
from collections.abc import Mapping
from pathlib import Path

from packaging.tags import parse_tag

from wheelset.formats import binaries, wheels
from wheelset.planning import build_backends
from wheelset.planning.catalogue.platforms import machine
from wheelset.planning.plan import PlatformPlan
from wheelset.steps.building.options import Settings
from wheelset.system import files
from wheelset.system.errors import BuildError, UsageError
from wheelset.workspace import cross
from wheelset.workspace.recipe import Buildable

_FORMATS = {"linux": "elf", "windows": "pe", "macos": "macho"}


def check(project: Buildable, platform: PlatformPlan) -> None:
    """Raise unless the project can be built for the platform with what is installed."""
    cross.target(platform.name)
    if platform.os != "linux" and not build_backends.of(project.build_backend).crosses_systems:
        raise UsageError(
            f"{project.build_backend} cannot build for {platform.name} on Linux; "
            "build it on its own kind of machine, as the workflow from `wheelset ci` does"
        )
    if not cross.python_directory(platform.name).is_dir():
        raise UsageError(
            f"there is no Python for {platform.name}; {cross.setup_hint(platform.name)}"
        )


def variables(work: Path, platform: PlatformPlan, current: Mapping[str, str]) -> dict[str, str]:
    """What to set on top of the `current` variables of a build."""
    target, python = cross.target(platform.name), cross.python_directory(platform.name)
    include = next(python.glob("include/**/Python.h")).parent
    directory = files.empty_directory(work / "cross-programs")
    # One word for each program, as build systems want, and nothing can drop its arguments.
    programs = {role: f"{platform.name}-{role.lower()}" for role in target.commands}
    for role, command in target.commands.items():
        files.write(
            directory / programs[role], f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n'.encode()
        )
        (directory / programs[role]).chmod(0o755)
    # Ahead of the headers of this machine's Python, which setuptools and Meson add.
    headers = shlex.join([f"-I{include}", f"-ffile-prefix-map={python}=python"])
    return {
        **programs,
        **{name: f"{current.get(name, '')} {headers}" for name in ("CFLAGS", "CXXFLAGS")},
        "LDSHARED": f"{programs['CC']} -shared",
        "LDCXXSHARED": f"{programs['CXX']} -shared",
        "PATH": os.pathsep.join([str(directory), current["PATH"]]),
        "PKG_CONFIG_LIBDIR": f"{target.sysroot or python}/lib/pkgconfig",
        "_PYTHON_HOST_PLATFORM": target.tag,
        "SETUPTOOLS_EXT_SUFFIX": target.extension_suffix,
        "CMAKE_TOOLCHAIN_FILE": str(cross.INPUTS / f"{platform.os}.cmake"),
        "WHEELSET_CROSS_PROCESSOR": machine(platform.os, platform.arch),
        "WHEELSET_CROSS_SYSROOT": target.sysroot,
        "WHEELSET_CROSS_PYTHON": str(python),
        "WHEELSET_CROSS_INCLUDE": str(include),
        "WHEELSET_CROSS_WORK": str(work),
    }


def settings(project: Buildable, platform: PlatformPlan, current: Settings) -> Settings:
    """The `current` settings, with the file that tells Meson about the target."""
    if build_backends.of(project.build_backend).defines != "meson":
        return current
    own = current.get("setup-args", [])
    cross_file = f"--cross-file={cross.INPUTS / platform.name}.ini"
    return current | {"setup-args": [cross_file, *([own] if isinstance(own, str) else own)]}


def retarget(wheel: Path, platform: PlatformPlan) -> Path:
    """Replace a wheel with one whose tag and module names are the target's, not this Python's."""
    target = cross.target(platform.name)
    name, version, *middle, _ = wheel.stem.split("-")
    platform_tag = target.tag.replace("-", "_").replace(".", "_")
    tags = parse_tag("-".join([*middle[-2:], platform_tag]))
    contents: dict[str, wheels.Content] = {}
    directory = files.empty_directory(wheel.parent / "retargeted")
    for member, path in wheels.unpack(wheel, directory).items():
        binary = binaries.read(path)
        if binary and binary.module_inits:
            if binary.format != _FORMATS[platform.os] or platform.arch not in binary.arches:
                raise BuildError(
                    f"{member} is not a module for {platform.name} ({binary.format}, "
                    f"{binary.arch}); the build must use the compilers that CC and CXX name"
                )
            member = _module_file(member, target)
        contents[member] = path
        if member.endswith(".dist-info/WHEEL") and member.count("/") == 1:
            kept = [n for n in path.read_text().splitlines() if n and not n.startswith("Tag:")]
            lines = [*kept, *sorted(f"Tag: {tag}" for tag in tags)]
            contents[member] = "".join(f"{line}\n" for line in lines).encode()
    wheel.unlink()
    result = wheel.with_name("-".join([name, version, *middle, f"{platform_tag}.whl"]))
    wheels.pack(result, contents)
    return result


def _module_file(member: str, target: cross.CrossTarget) -> str:
    stem = member.removesuffix(".so").removesuffix(".pyd")
    if stem.endswith(own := f".{sysconfig.get_config_var('SOABI')}"):
        return stem.removesuffix(own) + target.extension_suffix
    if target.suffix.endswith(".pyd") and stem != member:  # Windows has no mark for the stable ABI
        return f"{stem.removesuffix('.abi3')}.pyd"
    return member
