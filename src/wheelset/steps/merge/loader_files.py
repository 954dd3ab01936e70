"""The parts of the loader that a wheel needs, and the package's files that start it."""

import posixpath
import re
from collections.abc import Sequence

from msgspec.structs import replace
from packaging.metadata import parse_email

from wheelset.formats.manifest import Manifest
from wheelset.planning.catalogue import Catalogue
from wheelset.shipped.loader import amx
from wheelset.shipped.loader.gpu.api_table import APIS, api_of, for_system
from wheelset.steps.merge import delvewheel, freezing, hooks
from wheelset.steps.merge.builds import Build
from wheelset.steps.merge.hooks import Entry
from wheelset.steps.merge.layout import Layout
from wheelset.system import files, resources

_OPTIONAL = ("amx", "linking", "finder", "for_ctypes", "for_cffi")
_OPENS_BY_CTYPES = re.compile(rb"\b(CDLL|PyDLL|LoadLibrary|load_library)\(")
_USES_CFFI = re.compile(rb"\b(cffi|_cffi_backend)\b")


def extensions(layout: Layout) -> dict[str, str]:
    """The original of each path by which Python may load an extension module of a variant."""
    layers = [layout.common, *layout.layers.values()]
    found = {n: n for layer in layers for n in layer.modules.values() if not n.endswith(".py")}
    return found | {stored: name for name, stored in layout.common.files.items()}


def empty_binaries(backends: Sequence[Build]) -> dict[str, bytes]:
    """An empty file for each binary that a package without a CPU build may look for on disk.

    The loader opens the backend's file in its place. A library that another links to gets none,
    since the dynamic linker might find the empty file.
    """
    own = [set(filter(build.in_package, build.unlinked)) for build in backends]
    return dict.fromkeys(sorted(set.intersection(*own)), b"")


def parts(layout: Layout, builds: Sequence[Build], catalogue: Catalogue) -> list[str]:
    """The optional modules of the loader that a wheel needs. The first build is the baseline."""
    baseline = builds[0]
    rules = catalogue.features[catalogue.levels[baseline.variant.level].arch]
    used = {name for build in builds for name in catalogue.level_features(build.variant.level)}
    layers = [layout.common, *layout.layers.values()]
    modules = {name for layer in layers for name in layer.modules.values()}
    has_libraries = any(layer.needs.keys() - modules for layer in layers)
    # A needless wrapper changes nothing, so these searches may err on that side.
    sources = [path.read_bytes() for name, path in baseline.paths.items() if name.endswith(".py")]
    requirements = " ".join(parse_email(baseline.metadata)[0].get("requires_dist", ())).encode()
    wanted = {
        "amx": any(rules[name].state & amx.STATE for name in used),
        "finder": any(name.endswith(".py") or name not in baseline.paths for name in modules)
        or any(_adds_library(build, baseline) for build in builds),
        "for_ctypes": has_libraries or any(map(_OPENS_BY_CTYPES.search, sources)),
        "for_cffi": any(b".dlopen(" in source for source in sources)
        and any(map(_USES_CFFI.search, [requirements, *sources])),
    }
    # A moved ELF file finds its unchanged libraries by its own search path.
    is_linked = any(
        needed and baseline.binaries[name].format != "elf"
        for name, needed in layout.common.needs.items()
    )
    is_linked |= any(layer.stubs for layer in layers)
    is_linked |= any(layout.layers[b.variant.name].needs for b in builds if b.variant.backend)
    wanted["linking"] = is_linked or wanted["for_ctypes"] or wanted["for_cffi"]
    return [part for part in _OPTIONAL if wanted[part]]


def _adds_library(build: Build, baseline: Build) -> bool:
    """Whether a build adds a library that nothing links to, and that Python's finders would see."""
    return any(name.endswith((".so", ".pyd")) for name in build.unlinked - baseline.paths.keys())


def loader(described: Manifest, baseline: Build) -> dict[str, bytes]:
    """The loader with its manifest, and PyInstaller's hook."""
    platform = next(iter(baseline.tags)).platform
    system = {"win": "windows", "mac": "macos"}.get(platform[:3], "linux")
    apis = {api_of(backend.name) for backend in described.backends}
    described = replace(described, apis=for_system(system) if apis else {})
    unused = [
        *(f"{part}.py" for part in _OPTIONAL if part not in described.parts),
        *(f"gpu/apis/{api}" for api in APIS if api not in apis),
        *([] if "rocm" in apis else ["gpu/amd.py"]),
        *([] if any(APIS[api].has_icds for api in apis) else ["gpu/icd.py"]),
        *([] if any(backend.runtimes for backend in described.backends) else ["gpu/runtimes.py"]),
        *([] if described.dependency else ["dependency.py"]),
        *([] if described.gpu_only else ["gpu/required.py"]),
        *([] if apis else ["gpu/", "compare.py"]),
        *([] if apis or described.offered else ["api/devices.py"]),
        *(["cpuid.bin", "arm.py"] if system == "macos" else ["macos.py"]),
        *(["gpu/posix.py"] if system == "windows" else ["windows.py", "gpu/windows.py"]),
        *(["arm.py"] if described.arch == "x86_64" else ["x86.py", "cpuid.bin"]),
        *("gpu/api_table.py", "gpu/probe.py"),  # for the tool and the selector
        "LICENSE",  # it goes into `.dist-info`
    ]
    return {
        **{
            f"{described.directory}/{name}": path.read_bytes()
            for name, path in files.listing(resources.LOADER).items()
            if not name.startswith(tuple(unused)) and not name.endswith((".pyc", ".pyi"))
        },
        f"{described.directory}/manifest.py": described.source(),
        **freezing.files(baseline, described.directory, has_backends=bool(apis)),
    }


def starters(
    layout: Layout, baseline: Build, entries: Sequence[Entry], main: Entry | None, loader: str
) -> dict[str, bytes]:
    """The package's own files, as they must be to start the loader."""
    paths, added = baseline.paths, {}
    for entry in (each for each in entries if each.is_source):
        source = paths[entry.file].read_bytes()
        source = delvewheel.preloading(source, baseline.binaries, baseline.links)
        added[entry.file] = hooks.hooked(entry, source, loader)
    for entry in layout.stand_ins:
        stored = layout.common.files.get(entry.file, entry.file)
        frozen = layout.for_freezers[entry.file].partition(".")[0].replace("/", ".")
        added[entry.stand_in] = hooks.stand_in(entry, loader, stored, frozen)
        # Type checkers would read the stand-in, in place of the module's stub or source.
        directory, name = posixpath.split(entry.file)
        own = posixpath.join(directory, name.partition(".")[0])
        if typed := paths.get(f"{own}.pyi") or paths.get(f"{own}.py"):
            added[f"{entry.stand_in}i"] = typed.read_bytes()
    if main and main.is_package:
        added[f"{posixpath.dirname(main.file)}/_wheelset.pyi"] = hooks.public_stub(loader)
    return added
