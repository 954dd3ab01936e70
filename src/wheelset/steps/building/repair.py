"""Making a built wheel self-contained, under the platform tag that it really earns."""

import os
import sys
import sysconfig
from collections.abc import Sequence
from pathlib import Path

from wheelset.formats import wheels
from wheelset.planning.catalogue.platforms import machine
from wheelset.planning.plan import PlatformPlan, Variant
from wheelset.system import files, host, process
from wheelset.workspace import cross

# Part of the GPU's driver, so they are on each machine that has a use for them.
DRIVER_DLLS = ("nvcuda.dll", "vulkan-1.dll", "opencl.dll", "amdhip64*.dll")
_CXX_RUNTIME = {"linux": "libstdc++.so.6", "windows": "libstdc++-6.dll"}


def repair(wheel: Path, out: Path, platform: PlatformPlan, variant: Variant) -> None:
    """Write the repaired wheel into `out`."""
    if platform.cross:
        from wheelset.steps.building.cross_compile import retarget

        wheel = retarget(wheel, platform)
    system = platform.backends[variant.backend].system_libraries if variant.backend else ()
    tool = {"linux": _auditwheel, "windows": _delvewheel, "macos": _delocate}[platform.os]
    repaired = tool(wheel, files.empty_folder(wheel.parent / "repaired"), platform, variant, system)
    repaired.rename(out / repaired.name)


def _auditwheel(
    wheel: Path, folder: Path, platform: PlatformPlan, variant: Variant, system: Sequence[str]
) -> Path:
    # auditwheel keeps whatever tag the backend claimed, and without one it cannot place a binary
    # that links to no C library. So hand it a tag that names glibc and is true of no system.
    stem = wheel.name.rpartition("-")[0]
    placeholder = f"linux_{platform.arch}" if platform.musl else f"manylinux_99_0_{platform.arch}"
    wheel = wheel.rename(wheel.with_name(f"{stem}-{placeholder}.whl"))

    arguments = ["auditwheel", "repair", *(f"--exclude={pattern}" for pattern in system)]
    # Higher levels are what we are here for, and the merge compresses the files anew.
    arguments += ["--disable-isa-ext-check", "--zip-compression-level", "1"]
    if platform.cross:
        arguments.append(f"--ldpaths={_runtime_folders(platform)}")
    result = _run(arguments, wheel, folder, variant)
    earned = [tag for tag in result.stem.rpartition("-")[2].split(".") if tag != placeholder]
    return result.rename(folder / f"{stem}-{'.'.join(earned)}.whl")


def _delvewheel(
    wheel: Path, folder: Path, platform: PlatformPlan, variant: Variant, system: Sequence[str]
) -> Path:
    # The wheel's own DLLs stay as they are, so that only those that differ make up a variant.
    arguments = ["delvewheel", "repair", "--ignore-existing", "--analyze-existing"]
    arguments += ["--exclude", os.pathsep.join([*DRIVER_DLLS, *system])]
    if platform.cross:
        arguments += ["--add-path", _runtime_folders(platform)]
    return _run(arguments, wheel, folder, variant)


def _delocate(
    wheel: Path, folder: Path, platform: PlatformPlan, variant: Variant, system: Sequence[str]
) -> Path:
    if platform.cross:
        return wheel  # delocate needs Apple's tools, and no library for macOS is here to copy
    architecture = machine(platform.os, platform.arch)
    arguments = ["delocate.cmd.delocate_wheel", "--require-archs", architecture]
    arguments += [f"--exclude={pattern}" for pattern in system]
    return _run(arguments, wheel, folder, variant)


def _run(arguments: Sequence[str], wheel: Path, folder: Path, variant: Variant) -> Path:
    """Run a repair tool's module, and return the wheel that it wrote into `folder`."""
    variables = {
        **os.environ,
        **variant.options.environment,
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()]),
        # With it, delvewheel also leaves its command line, and so this folder, out of the wheel.
        "SOURCE_DATE_EPOCH": str(wheels.source_date()),
    }
    process.run([sys.executable, "-m", *arguments, "--wheel-dir", folder, wheel], env=variables)
    (result,) = folder.iterdir()
    return result


def _runtime_folders(platform: PlatformPlan) -> str:
    """Where a cross compiler keeps the libraries that its programs need."""
    target = cross.target(platform.name)
    question = [*target.commands["CC"], f"-print-file-name={_CXX_RUNTIME[platform.os]}"]
    answer = process.run(question, env=os.environ | {"PATH": host.search_path()})
    return os.pathsep.join([os.path.dirname(answer.output.strip()), f"{target.sysroot}/lib"])
