"""What the build step asks about a wheel that it has just built."""

import re
from collections.abc import Sequence
from pathlib import Path

from wheelset.formats import binaries, wheels
from wheelset.formats.decoders import isa

_MODULE = re.compile(r"(\w+(?:/\w+)*?)(?:/__init__)?(?:\.py|(?:\.[\w-]+)?\.(?:so|pyd))")


def modules(wheel: Path) -> set[str]:
    """The names that Python's import system would find in a wheel."""
    with wheels.open_wheel(wheel) as archive:
        found = (_MODULE.fullmatch(wheels.installed_name(name)) for name in archive.namelist())
    return {each[1].replace("/", ".") for each in found if each}


def has_native_code(wheel: Path) -> bool:
    return bool(_binaries(wheel))


def has_fma(built: Sequence[Path], scratch: Path) -> bool:
    """Whether the project's own x86-64 code may hold a fused multiply-add."""
    try:
        decoder = isa.load("x86_64")
    except ImportError:  # iced-x86 is optional on Arm machines
        return True
    for wheel in built:
        for name in _binaries(wheel):
            with wheels.open_wheel(wheel) as archive:
                path = Path(archive.extract(name, scratch / "binaries"))
            binary = binaries.read(path)
            if binary is None or any(Path(name).match(glob) for glob in wheels.VENDORED):
                continue
            content = path.read_bytes()
            for code in (each for each in binaries.code(path, binary) if each.arch == "x86_64"):
                for _, offset, size in code.sections:
                    used = (decoder.sweep(content[offset : offset + size]) or ((), True))[0]
                    if {"FMA", "FMA4", "AVX512F"}.intersection(used):
                        return True
    return False


def _binaries(wheel: Path) -> list[str]:
    found = []
    with wheels.open_wheel(wheel) as archive:
        for name in archive.namelist():
            with archive.open(name) as file:
                found += [name] * bool(binaries.format_of(file.read(binaries.HEAD_BYTES)))
    return found
