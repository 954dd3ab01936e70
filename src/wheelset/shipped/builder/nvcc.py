"""Stands in front of nvcc, with the arguments `CCACHE ARCHITECTURES NVCC ARGUMENT...`.

It puts the config's architectures in the place of those that a build hard-codes. Build scripts
call `$CUDA_HOME/bin/nvcc`, so they get a toolkit of symbolic links in which only nvcc is ours.
"""

from __future__ import annotations

import os
import re
import sys
from pathlib import Path

TOOLKIT = "cuda"
"""The name of that toolkit's directory, beside the wrappers' `bin`."""
VARIABLES = ("CUDA_HOME", "CUDA_PATH")

_OPTION = re.compile(r"--?(gencode|generate-code|arch|gpu-architecture|code|gpu-code)(=.*)?")
# A lone cubin or PTX file is for one architecture, which the build has to choose itself.
_MAKES_FAT_BINARY = {"c", "compile", "dc", "device-c", "dlink", "device-link", "shared", "fatbin"}


def main() -> int:
    ccache, architectures, nvcc, *arguments = sys.argv[1:]
    real = Path(nvcc).with_name("real-nvcc")
    command = [*filter(None, [ccache]), os.readlink(real) if real.is_symlink() else nvcc]
    os.execvp(command[0], [*command, *with_architectures(arguments, architectures.split())])


def with_architectures(arguments: list[str], architectures: list[str]) -> list[str]:
    options = {each.lstrip("-") for each in arguments if each.startswith("-")}
    if options.isdisjoint(_MAKES_FAT_BINARY) or "dlto" in options:
        return arguments
    kept, pending = [], iter(arguments)
    for argument in pending:
        option = _OPTION.fullmatch(argument)
        if not option:
            kept.append(argument)
        elif not option[2]:
            next(pending, None)
    return kept + [f"-gencode=arch=compute_{a.partition('_')[2]},code={a}" for a in architectures]


def link_toolkit(real: Path, directory: Path) -> Path:
    """Fill `directory` with links to the toolkit of the `real` nvcc. Returns the path for ours."""
    (directory / "bin").mkdir(parents=True)
    for entry in (*real.parents[1].iterdir(), *real.parent.iterdir()):
        if entry not in (real, real.parent):
            (directory / entry.relative_to(real.parents[1])).symlink_to(entry)
    (directory / "bin" / "real-nvcc").symlink_to(real)
    return directory / "bin" / "nvcc"
