"""The manifest that tells a released wheel's loader what it can choose from.

It is stored as a Python literal, which costs the loader almost nothing to read. All paths are
POSIX paths relative to site-packages. A file's *original* path is where an ordinary build of the
project puts it; its *stored* path is where a variant's copy is.
"""

import ast
import re
import zipfile
from typing import Any

import msgspec
from msgspec.structs import replace

from wheelset.planning.catalogue import Catalogue
from wheelset.planning.catalogue.cpu import Feature
from wheelset.planning.catalogue.gpu import Install, Requirements
from wheelset.system.architectures import Arch
from wheelset.system.errors import BadWheelError

FORMAT = 1

_PATH = re.compile(r"_wheelset_\w+/manifest\.py")
_PREFIX = '"""What this release contains. Written by wheelset."""\n\nMANIFEST = '


class Layer(msgspec.Struct, frozen=True):
    """What one variant changes. The loader lays the chosen ones over the manifest's `common`."""

    files: dict[str, str] = {}
    """Original path to stored path."""
    modules: dict[str, str] = {}
    """Module name to original path, for the modules that the loader must serve."""
    needs: dict[str, list[str]] = {}
    """The package's own libraries that each binary links to, all by original path."""
    links: dict[str, str] = {}
    """The library behind each copy that stands for a symbolic link, both by original path."""
    stubs: dict[str, dict[str, str]] = {}
    """The stub that loads each binary, by the topmost variant in use: this one, or a backend's."""
    names: dict[str, str] = {}
    """In `common`: the name by which others link to each library that a variant replaces."""
    runtimes: dict[str, list[str]] = {}
    """The vendor's libraries that each binary links to."""
    dlls: dict[str, list[str]] = {}
    """In a backend's: the DLLs that each binary imports, since Windows names no missing one."""
    musl: bool = False
    """In `common`: whether the wheel is for musl."""
    data: list[str] = []
    """The stored copies of data that a moved binary looks for beside itself."""
    programs: dict[str, str] = {}
    """Original path to stored path, for each program that has a launcher in its place."""

    def stored(self) -> list[str]:
        """The path of every file that the layer adds to its wheel."""
        stubs = (path for each in self.stubs.values() for path in each.values())
        return [*self.files.values(), *stubs, *self.data, *self.programs.values()]


class Variant(msgspec.Struct, frozen=True):
    name: str
    level: str
    layer: Layer
    version: str = ""
    """That of the manifest's `dependency` which it was built against."""
    marks: dict[str, bool] = {}
    """Which of that dependency's marks the installed copy must have, and which it must not."""


class Dependency(msgspec.Struct, frozen=True):
    """What the config's `build-against` says."""

    name: str
    module: str
    libraries: list[str]
    stable_abi: bool
    marks: dict[str, dict[str, str]]


class Runtime(msgspec.Struct, frozen=True):
    """Where a vendor's library comes from, if it has a wheel."""

    requirement: str | None = None
    directory: str | None = None


class Backend(msgspec.Struct, frozen=True):
    name: str
    distribution: str
    directory: str = msgspec.field(name="folder")
    """The top-level directory of the backend's wheel, which holds all its stored paths."""
    stamp: str
    """A file that exists only in the backend wheel that was released with this core."""
    install: Install
    requires: Requirements
    variants: list[Variant]
    """Best first."""
    group: str = ""
    """The backend's public name, which the wheels that it is split over share."""
    mixes: bool = True
    """Whether it may be used with a CPU variant above its own level."""
    runtimes: dict[str, Runtime] = {}
    """By SONAME or DLL name, each after those that it needs."""
    roots: list[str] = []
    """Where a toolkit that has them may be installed."""


class Manifest(msgspec.Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    name: str
    version: str
    build: str
    """A hash of everything in the release's wheels for this platform."""
    package: str
    """The import name that has `_wheelset`; empty in a wheel of programs alone."""
    directory: str = msgspec.field(name="folder")
    """The top-level package that holds the loader and the CPU variants."""
    arch: Arch
    features: dict[str, Feature]
    levels: dict[str, list[str]]
    """The features of every level from the baseline up, shipped or not."""
    aliases: dict[str, str]
    common: Layer
    variants: list[Variant]
    """The CPU variants, best first; the last is the baseline. Each `version` has a run of them."""
    backends: list[Backend] = []
    """Most preferred first."""
    apis: dict[str, Any] = {}
    """With backends: the libraries, paths and variables of each GPU API's drivers."""
    offered: list[str] = []
    """The distribution of every backend that the metadata names, built for this platform or not."""
    extensions: dict[str, str] = {}
    """For each path at which Python may load a module that has variants, the original path."""
    parts: list[str] = []
    """The loader's optional modules that this wheel holds, such as `for_ctypes`."""
    check: str | None = None
    """The stored copy of the preset's check, or of the project's in releases with backends."""
    tolerance: dict[str, float] = {}
    dependency: Dependency | None = None
    gpu_only: bool = False
    """Whether the import fails without a backend, and the check judges by itself."""

    def by_version(self) -> dict[str, "Manifest"]:
        """What the loader chooses from under each version of `dependency`, newest first."""

        def narrowed(version: str) -> Manifest:
            def kept(variants: list[Variant]) -> list[Variant]:
                return [variant for variant in variants if variant.version == version]

            backends = [
                replace(b, variants=own) for b in self.backends if (own := kept(b.variants))
            ]
            return replace(self, variants=kept(self.variants), backends=backends)

        return {variant.version: narrowed(variant.version) for variant in reversed(self.variants)}

    def stubs(self) -> set[str]:
        """The stored path of every stub. They hold no code."""
        variants = [*(v for backend in self.backends for v in backend.variants), *self.variants]
        return {path for v in variants for each in v.layer.stubs.values() for path in each.values()}

    def owners(self) -> dict[str, Variant]:
        """For each stored path, the lowest variant that uses it, whose level it must keep to."""
        variants = [*(v for backend in self.backends for v in backend.variants), *self.variants]
        own = ((v, [*v.layer.files.values(), *v.layer.programs.values()]) for v in variants)
        return {stored: variant for variant, paths in own for stored in paths}

    def source(self) -> bytes:
        """Each table or list has a line of its own."""
        text = "".join(
            ("\n " if value and isinstance(value, dict | list) else "") + f"{key!r}: {value!r}, "
            for key, value in msgspec.to_builtins(self).items()
        )
        return f"{_PREFIX}{{{text}}}\n".encode()


def levels(catalogue: Catalogue, baseline: str) -> tuple[dict[str, list[str]], dict[str, str]]:
    """A manifest's `levels` and `aliases`.

    A level that lacks some of the baseline is an alias of the best level that the two allow.
    """
    names = catalogue.levels_of(catalogue.levels[baseline].arch)
    features = {
        n: list(catalogue.level_features(n)) for n in names if catalogue.includes(n, baseline)
    }
    aliases = {}
    for name in names:
        if name not in features:
            allowed = {*catalogue.level_features(name), *features[baseline]}
            aliases[name] = [each for each in features if allowed.issuperset(features[each])][-1]
        aliases |= dict.fromkeys(catalogue.levels[name].aliases, aliases.get(name, name))
    return features, aliases


def read(archive: zipfile.ZipFile) -> Manifest | None:
    """The manifest of a core wheel, or None for any other wheel. No code is run."""
    name = next(filter(_PATH.fullmatch, archive.namelist()), None)
    if name is None:
        return None
    try:
        literal = ast.literal_eval(archive.read(name).decode().removeprefix(_PREFIX))
        found = msgspec.convert(literal, Manifest)
    except (SyntaxError, ValueError, msgspec.ValidationError) as error:
        raise BadWheelError(f"{archive.filename}: {name} is damaged: {error}") from None
    if found.format > FORMAT:
        raise BadWheelError(
            f"{archive.filename} has manifest format {found.format}; upgrade wheelset"
        )
    return found
