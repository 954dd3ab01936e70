"""The wheels under test, as far as they can be known without running them."""

import re
import zipfile
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import InvalidRequirement, Requirement
from packaging.tags import Tag
from packaging.utils import InvalidWheelFilename, canonicalize_name, parse_wheel_filename

from wheelset.formats import binaries, manifest, metadata, wheels
from wheelset.formats.manifest import Backend, Layer, Manifest, Variant
from wheelset.formats.results.verify import AS_BUILT
from wheelset.shipped.loader.gpu.api_table import api_of
from wheelset.system import files
from wheelset.system.architectures import Arch, of_tag
from wheelset.system.errors import BadWheelError

_LIBRARY = re.compile(r"\.(so(\.[\w.]+)?|dylib|dll|pyd)$", re.IGNORECASE)
_MODULE = re.compile(r"((?:\w+/)*\w+)(\.py|\.(?:cpython|pypy|abi3)[\w-]*\.so|(?:\.[\w-]+)?\.pyd)")
# Python imports these too, but most files with such a name are plain libraries.
_UNTAGGED = re.compile(r"((?:\w+/)*\w+)\.so")
_SYSTEM_VERSION = re.compile(r"(?<=linux)(1|20\d\d)?(_\d+_\d+)?|(?<=macosx)_\d+_\d+|^many")
_PACKED_BY_MISTAKE = {"test", "tests", "docs", "examples", "benchmarks"}


def is_binary(name: str) -> bool:
    return bool(_LIBRARY.search(name))


def variants_of(found: Manifest) -> dict[str, Variant]:
    """The CPU variants and those of every backend."""
    variants = [*found.variants, *(v for backend in found.backends for v in backend.variants)]
    return {variant.name: variant for variant in variants}


def layers_of(found: Manifest) -> list[Layer]:
    return [found.common, *(variant.layer for variant in variants_of(found).values())]


class Imports(NamedTuple):
    required: list[str]
    """The main package and every extension module."""
    optional: list[str]
    """The other public packages, which may fail if they fail in the ordinary wheel too."""


@dataclass(frozen=True)
class Wheel:
    path: Path
    name: str
    tags: frozenset[Tag]
    members: frozenset[str]
    """By installed name."""
    requires: list[Requirement]
    manifest: Manifest | None

    @classmethod
    def read(cls, path: Path) -> "Wheel":
        with wheels.open_wheel(path) as archive:
            try:
                name, _, _, tags = parse_wheel_filename(path.name)
                requires = list(map(Requirement, metadata.read(path).get("requires_dist", [])))
            except (InvalidWheelFilename, InvalidRequirement, KeyError) as error:
                raise BadWheelError(f"{path} is not a valid wheel: {error}") from None
            members = frozenset(map(wheels.installed_name, archive.namelist()))
            found = manifest.read(archive)
        if found and (problem := next(_manifest_problems(found), None)):
            raise BadWheelError(f"{path}: its manifest is damaged: {problem}")
        return cls(path.absolute(), name, tags, members, requires, found)

    @cached_property
    def sha256(self) -> str:
        return files.sha256(self.path)

    def fits(self, core: "Wheel") -> bool:
        """Whether this backend wheel is for a core's Python and platform, of any glibc or macOS."""
        return any(
            own.abi in (other.abi, "none")
            and _SYSTEM_VERSION.sub("", own.platform) == _SYSTEM_VERSION.sub("", other.platform)
            for own in self.tags
            for other in core.tags
        )

    @cached_property
    def modules(self) -> dict[str, str]:
        """The members that Python can import, each by its path without the suffix."""
        found = {m[0]: m[1] for m in map(_MODULE.fullmatch, self.members) if m}
        with wheels.open_wheel(self.path) as archive:
            for member in archive.namelist():
                match = _UNTAGGED.fullmatch(wheels.installed_name(member))
                if match and _has_init_function(archive, member, match[1]):
                    found[match[0]] = match[1]
                elif is_binary(member) and _is_plain_library(archive, member):
                    found.pop(wheels.installed_name(member), None)
        return {
            member: path
            for member, path in found.items()
            if path.split("/")[0] not in _PACKED_BY_MISTAKE and not path.startswith("_wheelset_")
        }


def _manifest_problems(found: Manifest) -> Iterator[str]:
    if not found.variants or not all(backend.variants for backend in found.backends):
        yield "a list of variants is empty"
    for variant in variants_of(found).values():
        if variant.level not in found.levels:
            yield f"the variant {variant.name} has the unknown level {variant.level!r}"


def _is_plain_library(archive: zipfile.ZipFile, member: str) -> bool:
    """setuptools gives an extension's suffix also to libraries for ctypes or cffi."""
    if not _MODULE.fullmatch(wheels.installed_name(member)):
        return False
    content = archive.read(member)
    is_native = binaries.format_of(content[: binaries.HEAD_BYTES])
    return bool(is_native) and not re.search(rb"Py(?:Init|ModExport)", content)


def _has_init_function(archive: zipfile.ZipFile, member: str, path: str) -> bool:
    name = re.escape(path.removesuffix("/__init__").rpartition("/")[2].encode())
    return bool(re.search(rb"Py(?:Init|ModExport)(?:_%b\0|U_)" % name, archive.read(member)))


@dataclass(frozen=True)
class WheelSet:
    """A core wheel with its backend wheels, or any other wheel by itself."""

    core: Wheel
    backends: dict[str, Wheel]
    absent: dict[str, str]
    """Why each of the manifest's other backends cannot be installed."""
    pins: tuple[str, ...] = ()
    """What gives its variants the version of a dependency that they were built against."""

    @classmethod
    def read(cls, path: Path) -> "WheelSet":
        """Read a wheel, and the wheels beside it that were released with it."""
        core = Wheel.read(path)
        backends, absent = {}, {}
        if core.manifest:
            for backend in core.manifest.backends:
                stem = canonicalize_name(backend.distribution).replace("-", "_")
                for sibling in map(Wheel.read, sorted(path.parent.glob(f"{stem}-*.whl"))):
                    if backend.stamp in sibling.members and sibling.fits(core):
                        backends[backend.name] = sibling
                if backend.name not in backends:
                    absent[backend.name] = (
                        f"the {backend.distribution} wheel of this release is not beside the core"
                    )
        return cls(core, backends, absent)

    def by_version(self) -> dict[str, "WheelSet"]:
        """This set as it is under each version of the dependency that it was built against."""
        dependency = self.manifest.dependency if self.manifest else None
        if not (self.manifest and dependency) or dependency.stable_abi:
            return {"": self}
        return {
            version: replace(
                self,
                core=replace(self.core, manifest=own),
                pins=(f"{dependency.name}=={version}.*",),
            )
            for version, own in self.manifest.by_version().items()
        }

    def installable(self, accepts: Callable[[Wheel], bool]) -> "WheelSet":
        """This set without the backends that pip would refuse, though it takes the core."""
        refused = {
            name: f"{wheel.path.name} needs a newer system than this one"
            for name, wheel in self.backends.items()
            if not accepts(wheel)
        }
        backends = {name: wheel for name, wheel in self.backends.items() if name not in refused}
        return replace(self, backends=backends, absent=self.absent | refused)

    @property
    def manifest(self) -> Manifest | None:
        return self.core.manifest

    @property
    def all(self) -> list[Wheel]:
        return [self.core, *self.backends.values()]

    @property
    def arch(self) -> Arch | None:
        """None for a wheel that is not tied to one."""
        platforms = " ".join(tag.platform for tag in self.core.tags)
        found = of_tag(platforms)
        return found[0] if len(found) == 1 else None

    @property
    def cpu_variants(self) -> list[str]:
        """From the baseline upwards."""
        return [v.name for v in reversed(self.manifest.variants)] if self.manifest else [AS_BUILT]

    @property
    def baseline(self) -> str:
        return self.cpu_variants[0]

    @property
    def variants(self) -> list[str]:
        backends = self.manifest.backends if self.manifest else []
        return [*self.cpu_variants, *(v.name for b in backends for v in reversed(b.variants))]

    @property
    def main_package(self) -> str:
        """The package that has `_wheelset`, if any."""
        return self.manifest.package if self.manifest else ""

    @property
    def gpu_only(self) -> bool:
        return bool(self.manifest and self.manifest.gpu_only)

    @property
    def launched(self) -> list[str]:
        """The programs that have a launcher in their place."""
        return list(self.manifest.variants[-1].layer.programs) if self.manifest else []

    def backends_for(self, name: str) -> list[Backend]:
        """The backend of this name or, for the name of an API, each backend that uses it."""
        backends = self.manifest.backends if self.manifest else []
        return [backend for backend in backends if name in (backend.name, api_of(backend.name))]

    def original_of(self, stored: str) -> str:
        layers = layers_of(self.manifest) if self.manifest else []
        return next((a for each in layers for a, b in each.files.items() if b == stored), stored)

    def describe(self, stored: str) -> str:
        """A file by its original path and, if it is a variant's copy, by that variant."""
        owner = self.manifest.owners().get(stored) if self.manifest else None
        original = self.original_of(stored)
        return f"{original} of {owner.name}" if owner and original != stored else stored

    def level_of(self, variant: str) -> str:
        return variants_of(self.manifest)[variant].level if self.manifest else AS_BUILT

    def lacking(self, level: str, features: Collection[str]) -> str | None:
        """Why a CPU with these features cannot run a level, if it cannot."""
        needed = self.manifest.levels[level] if self.manifest else []
        missing = [feature for feature in needed if feature not in features]
        return f"this CPU lacks {', '.join(missing)}" if missing else None

    def best_variant(self, features: Collection[str]) -> str | None:
        """The variant that a CPU should get, worked out apart from the loader under test."""
        best_first = reversed(self.cpu_variants)
        return next((v for v in best_first if not self.lacking(self.level_of(v), features)), None)

    @cached_property
    def members(self) -> frozenset[str]:
        return frozenset().union(*(wheel.members for wheel in self.all))

    def dependencies(self, wheel: Wheel) -> list[str]:
        """What a wheel needs from an index: never a wheel of its own release."""
        own = {self.core.name, *(self.manifest.offered if self.manifest else ())}
        return [
            *(str(r) for r in wheel.requires if canonicalize_name(r.name) not in own),
            *self.pins,
        ]

    @cached_property
    def packages(self) -> list[str]:
        """The outermost regular packages and modules: `a`, or `a.b` in a namespace `a`."""
        found, paths = set(), set(self._modules.values())
        for path in paths:
            parts = path.split("/")
            inits = ("/".join([*parts[:n], "__init__"]) for n in range(1, len(parts)))
            depth = next((n for n, init in enumerate(inits, 1) if init in paths), len(parts))
            found.add(".".join(parts[:depth]))
        return sorted(found)

    def imports(self, variant: str | None, skipped: Sequence[str] = ()) -> Imports:
        """What each target imports, with the extension modules that a GPU `variant` adds."""
        main = list(filter(None, [self.main_package])) if self.manifest else self.packages
        extensions = {_dotted(path) for member, path in self._modules.items() if is_binary(member)}
        if self.manifest:
            variants = variants_of(self.manifest)
            layers = [self.manifest.common, *(each.layer for each in self.manifest.variants)]
            if variant in variants:
                layers.append(variants[variant].layer)
            served = (pair for layer in layers for pair in layer.modules.items())
            extensions |= {name for name, original in served if is_binary(original)}
        required = list(dict.fromkeys([*main, *sorted(extensions)]))
        public = {
            name
            for name in {*self.packages, *self.regular_packages}.difference(required)
            if not any(part[0] == "_" or part in _PACKED_BY_MISTAKE for part in name.split("."))
        }
        return Imports(_without(required, skipped), _without(sorted(public), skipped))

    @cached_property
    def regular_packages(self) -> set[str]:
        return {_dotted(path) for path in self._modules.values() if path.endswith("/__init__")}

    @property
    def outermost_packages(self) -> set[str]:
        return self.regular_packages.intersection(self.packages)

    def lost_modules(self, ordinary: "WheelSet", skipped: Sequence[str]) -> list[str]:
        """The ordinary wheel's modules that neither the core nor any variant has."""
        layers = layers_of(self.manifest) if self.manifest else []
        own = {*map(_dotted, self._modules.values()), *(n for each in layers for n in each.modules)}
        return _without(sorted(set(map(_dotted, ordinary._modules.values())) - own), skipped)

    @cached_property
    def _modules(self) -> dict[str, str]:
        """The core's modules, without the variants' copies of them."""
        layers = layers_of(self.manifest) if self.manifest else []
        copies = {copy for layer in layers for path, copy in layer.files.items() if copy != path}
        if self.gpu_only:  # the core's binaries are empty, and each backend lists its own modules
            copies.update(filter(is_binary, self.core.modules))
        return {member: path for member, path in self.core.modules.items() if member not in copies}


def _dotted(path: str) -> str:
    return path.replace("/", ".").removesuffix(".__init__")


def _without(modules: Sequence[str], skipped: Sequence[str]) -> list[str]:
    globs = [*skipped, "*.__main__"]  # importing a compiled `__main__` would run the program
    return [name for name in modules if not any(fnmatchcase(name, glob) for glob in globs)]


def read_all(path: Path) -> list[WheelSet]:
    """One wheel, or the core wheels in a release's directory."""
    if not path.is_dir():
        return [WheelSet.read(path)]
    cores = [each for each in map(WheelSet.read, sorted(path.glob("*.whl"))) if each.manifest]
    if not cores:
        raise BadWheelError(f"{path} holds no wheel that wheelset released; name a wheel in it")
    return cores
