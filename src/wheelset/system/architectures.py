"""The CPU architectures that get variants, as each system, binary format and tool spells them."""

from dataclasses import dataclass
from typing import Literal, get_args

Arch = Literal["x86_64", "aarch64"]
"""Linux's names."""


@dataclass(frozen=True, kw_only=True)
class Architecture:
    windows: str
    """In `platform.machine()`, and as the machine of a PE file."""
    macos: str
    """In `platform.machine()` and, in capitals, as the CPU type of a Mach-O file."""
    elf_name: str
    elf_number: int
    tag_words: tuple[str, ...]
    """What a wheel's platform tag contains if the wheel has this architecture."""
    conda: dict[str, str]
    """The subdir that has each system's programs."""
    padding: int
    """How many bytes after a function the audit takes for alignment, and not for more code."""


ARCHITECTURES: dict[str, Architecture] = {
    "x86_64": Architecture(
        windows="AMD64",
        macos="x86_64",
        elf_name="EM_X86_64",
        elf_number=62,
        tag_words=("x86_64", "amd64", "intel", "universal2"),
        conda={"linux": "linux-64", "macos": "osx-64", "windows": "win-64"},
        padding=15,
    ),
    "aarch64": Architecture(
        windows="ARM64",
        macos="arm64",
        elf_name="EM_AARCH64",
        elf_number=183,
        tag_words=("aarch64", "arm64", "universal2"),
        # Windows on Arm runs the many more programs that are built for x64.
        conda={"linux": "linux-aarch64", "macos": "osx-arm64", "windows": "win-64"},
        padding=0,
    ),
}


def of_tag(platform: str) -> list[Arch]:
    """Those that a wheel's platform tag promises."""
    return [n for n in get_args(Arch) if any(w in platform for w in ARCHITECTURES[n].tag_words)]
