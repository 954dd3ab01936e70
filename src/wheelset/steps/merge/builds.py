"""One variant's wheel, unpacked and understood."""

import hashlib
import posixpath
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from elftools.elf.elffile import ELFFile
from packaging.tags import Tag
from packaging.utils import parse_wheel_filename

from wheelset.formats import binaries, wheels
from wheelset.formats.binaries import Binary
from wheelset.planning.plan import Variant
from wheelset.system import files

_CODE_SECTIONS = ("SHT_PROGBITS", "SHT_RELA", "SHT_RELR")
_CHUNK = 1 << 20


@dataclass(frozen=True)
class Build:
    variant: Variant
    tags: frozenset[Tag]
    dist_info: str
    paths: dict[str, Path]
    """Each file, by its installed name."""
    hashes: dict[str, str]
    binaries: dict[str, Binary]
    """The libraries and extension modules that Python can load from site-packages."""
    links: dict[str, dict[str, str]]
    """For each of those, the wheel's own file behind each name that it links to."""

    @property
    def metadata(self) -> bytes:
        return self.paths[f"{self.dist_info}/METADATA"].read_bytes()

    def needs(self, name: str) -> list[str]:
        return list(dict.fromkeys(self.links.get(name, {}).values()))

    @cached_property
    def twins(self) -> dict[str, str]:
        """Each library that is another one of this build but for its search path, with that one.

        CMake projects often install a library in two folders, and repair makes the copies differ.
        """
        namesakes: dict[str, list[str]] = {}
        for name, binary in self.binaries.items():
            if binary.format == "elf" and not self.module_name(name):
                namesakes.setdefault(binary.soname or posixpath.basename(name), []).append(name)
        result = {}
        for names in namesakes.values():
            if len({self.hashes[name] for name in names}) > 1:
                first: dict[object, str] = {}
                for name in names:
                    code = (_code_hash(self.paths[name]), self.binaries[name].needed)
                    result[name] = first.setdefault(code, name)
        return result

    def module_name(self, name: str) -> str | None:
        """The name that Python imports a file by, if it is a module."""
        folder, base = posixpath.split(name)
        stem = base.partition(".")[0]
        parts = [*filter(None, folder.split("/")), *([] if stem == "__init__" else [stem])]
        if not parts or "." in folder:
            return None
        if name in self.binaries:
            inits = self.binaries[name].module_inits
            is_module = parts[-1] in inits or stem in inits
        else:
            is_module = base == f"{stem}.py"
        return ".".join(parts) if is_module else None


def _code_hash(path: Path) -> bytes:
    """A hash of an ELF file's code, data and relocations, which patchelf leaves alone."""
    digest = hashlib.sha256()
    with path.open("rb") as file:
        sections = [s for s in ELFFile(file).iter_sections() if s["sh_type"] in _CODE_SECTIONS]
        for section in sorted(sections, key=lambda section: section.name):
            file.seek(section["sh_offset"])
            for left in range(section["sh_size"], 0, -_CHUNK):
                digest.update(file.read(min(left, _CHUNK)))
    return digest.digest()


def is_importable(name: str) -> bool:
    """Whether a member lands in site-packages, and is not the wheel's own metadata."""
    return not name.partition("/")[0].endswith((".data", ".dist-info"))


class Reader:
    """Unpacks builds into a folder, and reads each distinct binary once."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._known: dict[str, Binary | None] = {}

    def read(self, variant: Variant, wheel: Path) -> Build:
        paths = wheels.unpack(wheel, self._folder / variant.name)
        hashes = {name: files.sha256(path) for name, path in paths.items()}
        loadable = {}
        for name in filter(is_importable, sorted(paths)):
            if hashes[name] not in self._known:
                self._known[hashes[name]] = binaries.read(paths[name])
            binary = self._known[hashes[name]]
            if binary and not binary.executable and binary.arch in ("x86_64", "aarch64"):
                loadable[name] = binary
        links = {
            name: {needed: path for needed, path in found.items() if path}
            for name, found in binaries.links(loadable).items()
        }
        with wheels.open_wheel(wheel) as archive:
            dist_info = wheels.dist_info(archive)
        tags = parse_wheel_filename(wheel.name)[3]
        return Build(variant, tags, dist_info, paths, hashes, loadable, links)
