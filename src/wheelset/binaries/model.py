"""What wheelset knows about a native binary, whatever its format."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

Format = Literal["elf", "pe", "macho"]

_MODULE_INIT = re.compile(r"(?:PyInit|PyModExport)_(\w+)")


@dataclass(frozen=True, kw_only=True)
class Binary:
    """A linked library or program."""

    format: Format
    arch: str
    """`x86_64`, `aarch64`, `cuda`, `amdgpu` or another name. A fat file joins its own with `+`."""
    executable: bool
    soname: str | None = None
    """The SONAME or install name."""
    needed: tuple[str, ...] = ()
    search_paths: tuple[str, ...] = ()
    uses_rpath: bool = False
    """Whether the search paths are the old `DT_RPATH`, which dependencies inherit."""
    module_inits: tuple[str, ...] = ()
    """The names of the Python modules that it can initialise."""

    @property
    def arches(self) -> list[str]:
        return self.arch.split("+")

    @property
    def gpu(self) -> bool:
        """Whether this is a GPU's code object, which no dynamic linker loads."""
        return self.arch in ("cuda", "amdgpu")


def module_names(exports: Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted({m[1] for name in exports if (m := _MODULE_INIT.fullmatch(name))}))
