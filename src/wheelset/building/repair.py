"""Making a built wheel self-contained, under the platform tag that it really earns."""

import os
import sys
import sysconfig
from pathlib import Path

from wheelset import files, process
from wheelset.plan import PlatformPlan, Variant


def repair(wheel: Path, out: Path, platform: PlatformPlan, variant: Variant) -> None:
    """Write the repaired wheel into `out`."""
    # auditwheel keeps whatever tag the backend claimed, and without one it cannot place a binary
    # that links to no C library. So hand it a tag that names glibc and is true of no system.
    stem = wheel.name.rpartition("-")[0]
    placeholder = f"linux_{platform.arch}" if platform.musl else f"manylinux_99_0_{platform.arch}"
    wheel = wheel.rename(wheel.with_name(f"{stem}-{placeholder}.whl"))

    repaired = files.empty_folder(wheel.parent / "repaired")
    system = platform.backends[variant.backend].system_libraries if variant.backend else ()
    command = [sys.executable, "-m", "auditwheel", "repair", "--wheel-dir", str(repaired)]
    # Higher levels are what we are here for, and the merge compresses the files anew.
    command += ["--disable-isa-ext-check", "--zip-compression-level", "1"]
    command += [f"--exclude={pattern}" for pattern in system]
    search_path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    variables = {**os.environ, **variant.options.environment, "PATH": search_path}
    process.run([*command, wheel], env=variables)

    (result,) = repaired.iterdir()
    earned = [tag for tag in result.stem.rpartition("-")[2].split(".") if tag != placeholder]
    result.rename(out / f"{stem}-{'.'.join(earned)}.whl")
