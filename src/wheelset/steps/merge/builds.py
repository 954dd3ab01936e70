"""One variant's wheel, unpacked and understood."""

import posixpath
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from packaging.metadata import parse_email
from packaging.tags import Tag
from packaging.utils import parse_wheel_filename

from wheelset.formats import binaries, wheels
from wheelset.formats.binaries import Binary
from wheelset.formats.identity import identity
from wheelset.planning.plan import Variant
from wheelset.steps.merge import contents, delvewheel
from wheelset.steps.merge.contents import Habits
from wheelset.system import files
from wheelset.system.architectures import ARCHITECTURES

# A top-level extension module may be imported first, so the core needs a file to start the loader.
_STAND_IN = """\
import importlib.util, os, sys  # Added by wheelset: loads the GPU backend's module of this name.

path = os.path.join(os.path.dirname(__file__), {!r})
spec = importlib.util.spec_from_file_location(__name__, path)
sys.modules[__name__] = module = importlib.util.module_from_spec(spec)
if "_wheelset" in globals():
    module._wheelset = _wheelset
spec.loader.exec_module(module)
"""


@dataclass(frozen=True)
class Build:
    variant: Variant
    wheel: Path
    tags: frozenset[Tag]
    dist_info: str
    paths: dict[str, Path]
    """Each file, by its installed name."""
    hashes: dict[str, str]
    """Equal for files that behave alike."""
    binaries: dict[str, Binary]
    """The libraries and extension modules that Python can load from site-packages."""
    links: dict[str, dict[str, str]]
    """For each of those, the wheel's own file behind each name that it links to."""
    habits: dict[str, Habits] = field(default_factory=dict)
    programs: dict[str, Binary] = field(default_factory=dict)

    @property
    def metadata(self) -> bytes:
        return self.paths[f"{self.dist_info}/METADATA"].read_bytes()

    @property
    def requirements(self) -> list[str]:
        return parse_email(self.metadata)[0].get("requires_dist", [])

    @property
    def musl(self) -> bool:
        return any(tag.platform.startswith("musllinux") for tag in self.tags)

    def needs(self, name: str) -> list[str]:
        libraries = self.links.get(name, {}).values()
        return list(dict.fromkeys(self.symlinks.get(library, library) for library in libraries))

    @cached_property
    def link_names(self) -> dict[str, str]:
        """The name in DT_NEEDED, or its like, of each library that another links to."""
        pairs = (pair for found in self.links.values() for pair in found.items())
        return {self.symlinks.get(path, path): needed for needed, path in pairs}

    @property
    def unlinked(self) -> set[str]:
        """The binaries that no other binary links to."""
        return self.binaries.keys() - {*self.link_names, *self.symlinks}

    @cached_property
    def symlinks(self) -> dict[str, str]:
        """Each copy of a library that stands for a symbolic link, with the file that it means.

        Wheels cannot hold links, so libx.so, libx.so.1 and libx.so.1.2 become three files. CMake
        often installs them, or a DLL, again outside the package. Any other copy has a state of
        its own.
        """
        groups: dict[tuple[str, str], list[str]] = {}
        for name, binary in self.binaries.items():
            soname = posixpath.basename(binary.soname or name)
            is_named_so = _unversioned(soname) == _unversioned(posixpath.basename(name))
            if is_named_so and not self.module_name(name):
                groups.setdefault((soname, self.hashes[name]), []).append(name)
        linked = {library for found in self.links.values() for library in found.values()}
        result = {}
        for (soname, _), names in groups.items():
            names.sort(
                key=lambda n: (
                    not self.in_package(n),
                    not n.endswith(f"/{soname}"),
                    n not in linked,
                    n,
                )
            )
            first: dict[str, str] = {}
            for name in names:
                first.setdefault(posixpath.dirname(name), name)
                is_outside = self.in_package(names[0]) and not self.in_package(name)
                result[name] = names[0] if is_outside else first[posixpath.dirname(name)]
        return {name: target for name, target in result.items() if name != target}

    def without_outside_copies(self) -> "Build":
        """The build less its second copies of DLLs and Mach-O files, which can have no stubs."""
        if not all(map(self.in_package, self.programs)):  # they may link to the copies
            return self
        dropped = {
            name
            for name, target in self.symlinks.items()
            if self.binaries[name].format != "elf"
            and self.in_package(target)
            and not self.in_package(name)
        }
        kept = {name: each for name, each in self.binaries.items() if name not in dropped}
        return replace(
            self,
            paths={name: each for name, each in self.paths.items() if name not in dropped},
            hashes={name: each for name, each in self.hashes.items() if name not in dropped},
            binaries=kept,
            links=_links(kept),
        )

    def as_core(self, variant: Variant) -> "Build":
        """A backend's build less its binaries, for a package that has no build for the CPU."""
        paths = {name: path for name, path in self.paths.items() if name not in self.binaries}
        for name in (name for name in self.binaries if "/" not in name and self.module_name(name)):
            stand_in = f"{self.module_name(name)}.py"
            paths[stand_in] = self.paths[name].with_name(stand_in)
            files.write(paths[stand_in], _STAND_IN.format(name).encode())
        hashes = {name: self.hashes.get(name) or files.sha256(path) for name, path in paths.items()}
        return replace(self, variant=variant, paths=paths, hashes=hashes, binaries={}, links={})

    def in_package(self, name: str) -> bool:
        return any(name.startswith(directory) for directory in self._packages)

    @cached_property
    def _packages(self) -> set[str]:
        return {name.rpartition("__init__.")[0] for name in self.paths if "/__init__." in name}

    def module_name(self, name: str) -> str | None:
        binary = self.binaries.get(name)
        return module_name(name, binary.module_inits if binary else None)


def module_name(name: str, inits: tuple[str, ...] | None) -> str | None:
    """The name that Python imports a file by. `inits` are the modules that a binary can start."""
    directory, base = posixpath.split(name)
    stem = base.partition(".")[0]
    parts = [*filter(None, directory.split("/")), *([] if stem == "__init__" else [stem])]
    if not parts or not stem or "." in directory:
        return None
    is_module = base == f"{stem}.py" if inits is None else parts[-1] in inits or stem in inits
    return ".".join(parts) if is_module else None


def _links(loadable: dict[str, Binary]) -> dict[str, dict[str, str]]:
    return {
        name: {needed: path for needed, path in found.items() if path}
        for name, found in binaries.links(loadable).items()
    }


def _unversioned(file_name: str) -> str:
    return ".".join(part for part in file_name.split(".") if not part.isdigit())


def is_importable(name: str) -> bool:
    """Whether a member lands in site-packages, and is not the wheel's own metadata."""
    return not name.partition("/")[0].endswith((".data", ".dist-info"))


class Reader:
    """Unpacks builds into a directory, and reads each distinct binary once."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._known: dict[str, tuple[Binary, str, Habits] | None] = {}

    def read(self, variant: Variant, wheel: Path) -> Build:
        return self._understood(
            variant, wheel, wheels.unpack(wheel, self._directory / variant.name)
        )

    def read_over(self, variant: Variant, cpu: Path, wheel: Path, own: Collection[str]) -> Build:
        """A backend's build for the Python of `cpu`, from the `own` files of one for any Python."""
        directory = self._directory / variant.name
        paths = wheels.unpack(cpu, directory)
        with wheels.open_wheel(wheel) as archive:
            info = f"{wheels.dist_info(archive)}/"
            for member in (each for each in archive.infolist() if not each.is_dir()):
                name = wheels.installed_name(member.filename)
                if name in own or (name.startswith(info) and name != f"{info}METADATA"):
                    paths[name] = directory / name
                    wheels.extract(archive, member, paths[name])
        build = self._understood(variant, wheel, paths)
        pythons = parse_wheel_filename(cpu.name)[3]
        tags = {Tag(each.interpreter, each.abi, t.platform) for each in pythons for t in build.tags}
        return replace(build, tags=frozenset(tags))

    def _understood(self, variant: Variant, wheel: Path, paths: dict[str, Path]) -> Build:
        paths = delvewheel.tidied(paths)
        hashes = {name: files.sha256(path) for name, path in paths.items()}
        loadable, habits, programs = {}, {}, {}
        for name in sorted(paths):
            if found := self._binary(paths[name], hashes[name]):
                binary, hashes[name], habits[name] = found
                if binary.executable:
                    programs[name] = binary
                elif is_importable(name):
                    loadable[name] = binary
        with wheels.open_wheel(wheel) as archive:
            dist_info = wheels.dist_info(archive)
        tags = parse_wheel_filename(wheel.name)[3]
        return Build(
            variant,
            wheel,
            tags,
            dist_info,
            paths,
            hashes,
            loadable,
            _links(loadable),
            habits,
            programs,
        )

    def _binary(self, path: Path, sha256: str) -> tuple[Binary, str, Habits] | None:
        if sha256 not in self._known:
            binary, self._known[sha256] = binaries.read(path), None
            if binary and not ARCHITECTURES.keys().isdisjoint(binary.arches):
                behaviour = identity(path, binary) or sha256
                self._known[sha256] = binary, behaviour, contents.habits(path, binary)
        return self._known[sha256]
