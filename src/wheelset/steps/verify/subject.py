"""The wheels under test, as far as they can be known without running them."""

import re
import zipfile
from collections.abc import Iterable
from dataclasses import dataclass
from email.parser import BytesHeaderParser
from functools import cached_property
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename
from packaging.version import Version

from wheelset.formats import manifest, wheels
from wheelset.formats.manifest import Manifest
from wheelset.formats.results.verify import AS_BUILT
from wheelset.planning.catalogue.cpu import Arch
from wheelset.system import files
from wheelset.system.errors import BadWheelError

_BINARY = re.compile(r"\.(so(\.[\w.]+)?|pyd|dll|dylib)$", re.IGNORECASE)
_MODULE = re.compile(r"((?:\w+/)*\w+)(\.py|\.(?:cpython|pypy|abi3)[\w-]*\.so|(?:\.[\w-]+)?\.pyd)")
_PACKED_BY_MISTAKE = {"test", "tests", "docs", "examples", "benchmarks"}


def is_binary(name: str) -> bool:
    return bool(_BINARY.search(name))


@dataclass(frozen=True)
class Wheel:
    path: Path
    name: str
    version: Version
    tags: frozenset[Tag]
    members: frozenset[str]
    """By installed name."""
    requires: list[Requirement]
    manifest: Manifest | None

    @classmethod
    def read(cls, path: Path) -> "Wheel":
        with wheels.open_wheel(path) as archive:
            try:
                name, version, _, tags = parse_wheel_filename(path.name)
                requires = _requirements(archive)
            except (InvalidWheelFilename, InvalidRequirement, KeyError) as error:
                raise BadWheelError(f"{path} is not a valid wheel: {error}") from None
            members = frozenset(map(wheels.installed_name, archive.namelist()))
            found = manifest.read(archive)
        return cls(path.absolute(), name, version, tags, members, requires, found)

    @cached_property
    def sha256(self) -> str:
        return files.sha256(self.path)


def _requirements(archive: zipfile.ZipFile) -> list[Requirement]:
    metadata = BytesHeaderParser().parsebytes(archive.read(f"{wheels.dist_info(archive)}/METADATA"))
    return [Requirement(str(line)) for line in metadata.get_all("Requires-Dist", [])]


@dataclass(frozen=True)
class Subject:
    """A core wheel with its backend wheels, or any other wheel by itself."""

    core: Wheel
    backends: dict[str, Wheel]
    """Those that are at hand."""

    @classmethod
    def read(cls, path: Path) -> "Subject":
        """Read a wheel, and the wheels beside it that were released with it."""
        core = Wheel.read(path)
        backends = {}
        for backend in core.manifest.backends if core.manifest else ():
            stem = canonicalize_name(backend.distribution).replace("-", "_")
            for sibling in map(Wheel.read, sorted(path.parent.glob(f"{stem}-*.whl"))):
                if backend.stamp in sibling.members and sibling.tags & core.tags:
                    backends[backend.name] = sibling
        return cls(core, backends)

    @property
    def manifest(self) -> Manifest | None:
        return self.core.manifest

    @property
    def wheels(self) -> list[Wheel]:
        return [self.core, *self.backends.values()]

    @property
    def arch(self) -> Arch | None:
        """None for a wheel that is not tied to one."""
        platforms = " ".join(tag.platform for tag in self.core.tags)
        if re.search("x86_64|amd64", platforms):
            return "x86_64"
        return "aarch64" if re.search("aarch64|arm64", platforms) else None

    @property
    def cpu_variants(self) -> list[str]:
        """From the baseline upwards."""
        return [v.name for v in reversed(self.manifest.variants)] if self.manifest else [AS_BUILT]

    @property
    def variants(self) -> list[str]:
        backends = self.manifest.backends if self.manifest else []
        return [*self.cpu_variants, *(v.name for b in backends for v in reversed(b.variants))]

    @cached_property
    def members(self) -> frozenset[str]:
        return frozenset().union(*(wheel.members for wheel in self.wheels))

    def dependencies(self, wheel: Wheel) -> list[str]:
        """What a wheel needs from an index: never a wheel of its own release."""
        own = {self.core.name, *(self.manifest.offered if self.manifest else ())}
        return [str(r) for r in wheel.requires if canonicalize_name(r.name) not in own]

    @cached_property
    def packages(self) -> list[str]:
        """The outermost regular packages and modules: `a`, or `a.b` in a namespace `a`."""
        found = set()
        for path in self._modules(self.core.members):
            parts = path.split("/")
            inits = ("/".join([*parts[:n], "__init__"]) for n in range(1, len(parts)))
            depth = next((n for n, init in enumerate(inits, 1) if init in self._paths), len(parts))
            found.add(".".join(parts[:depth]))
        return sorted(found)

    @property
    def imports(self) -> list[str]:
        """What stands in for a check: the package and its extension modules."""
        binaries = self._modules(filter(is_binary, self.core.members))
        extensions = sorted(p.replace("/", ".").removesuffix(".__init__") for p in binaries)
        if not self.manifest:
            return [*self.packages, *extensions]
        layers = [self.manifest.common, *(variant.layer for variant in self.manifest.variants)]
        served = [
            name for layer in layers for name, path in layer.modules.items() if is_binary(path)
        ]
        return list(dict.fromkeys([self.manifest.package, *extensions, *served]))

    @cached_property
    def _paths(self) -> set[str]:
        return set(self._modules(self.core.members))

    @staticmethod
    def _modules(members: Iterable[str]) -> list[str]:
        """The members that are modules, without their suffixes."""
        paths = (match[1] for match in map(_MODULE.fullmatch, members) if match)
        return [
            path
            for path in paths
            if path.split("/")[0] not in _PACKED_BY_MISTAKE and not path.startswith("_wheelset_")
        ]


def read_all(path: Path) -> list[Subject]:
    """One wheel, or the core wheels in a release's folder."""
    if not path.is_dir():
        return [Subject.read(path)]
    subjects = (Subject.read(wheel) for wheel in sorted(path.glob("*.whl")))
    cores = [subject for subject in subjects if subject.manifest]
    if not cores:
        raise BadWheelError(f"{path} holds no wheel that wheelset released; name a wheel in it")
    return cores
