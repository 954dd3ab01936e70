"""Libraries that a user's machine will not find, and RPATH entries left over from the build."""

from collections.abc import Iterator, Mapping, Set

from wheelset.formats import binaries
from wheelset.formats.binaries import Binary, Interface
from wheelset.formats.binaries.linking import is_relative, search_directories
from wheelset.formats.manifest import Manifest, Variant
from wheelset.formats.results.audit import Finding, Kind
from wheelset.steps.audit.policy import Policy
from wheelset.steps.audit.rules import (
    DRIVERS,
    RULES,
    Problem,
    exempting,
    listed,
    matches,
)
from wheelset.steps.audit.tags import Promise
from wheelset.system import files

_PROTECTED = ("/opt/", "/usr/", "/home/", "/Users/")
_C_LIBRARIES = {"manylinux": "glibc", "musllinux": "musl", "android": "android"}


def check(
    found: Mapping[str, Binary], promise: Promise, policy: Policy, has_dependencies: bool
) -> list[Finding]:
    """`found` holds the binaries of a wheel and of its backend wheels, by installed path."""
    stubs = policy.manifest.stubs() if policy.manifest else set()
    found = {file: binary for file, binary in found.items() if file not in stubs}
    findings = [f for file, binary in found.items() for f in _search_paths(file, binary, policy)]
    tops = {file.partition("/")[0] for file in found}
    reported = set()
    for backend, view in _views(found, policy):
        for name, needed in binaries.links({n: found[file] for n, file in view.items()}).items():
            file = view[name]
            for library in (library for library, target in needed.items() if target is None):
                binary = found[file]
                system = _system_libraries(binary, promise)
                if matches(library.lower(), system) or (file, library) in reported:
                    continue
                reported.add((file, library))
                elsewhere = has_dependencies and any(
                    directory.partition("/")[0] not in (*tops, ".", "..")
                    for directory in search_directories(file, binary)
                )
                reason = _excuse(library, backend, elsewhere, policy)
                message = f"needs {library}, which is neither in the wheel nor part of the system"
                findings.append(finding("library", file, Problem(library, message, reason), policy))
    return findings


def _system_libraries(binary: Binary, promise: Promise) -> list[str]:
    systems: list[str] = [binary.format]
    if binary.format == "elf":
        systems = [name for word, name in _C_LIBRARIES.items() if word in promise.platform]
    return [glob for name in systems or ("glibc", "musl") for glob in RULES.system_libraries[name]]


def _views(
    found: Mapping[str, Binary], policy: Policy
) -> Iterator[tuple[str | None, dict[str, str]]]:
    """What a process sees under each variant: the backend, and the file for each original path."""
    if not policy.manifest:
        yield None, {file: file for file in found}
        return
    for backend, variant in sorted(policy.variants, key=lambda pair: pair[0] is not None):
        view = {file: file for file in found if policy.original(file) == file}
        view |= _overlay(policy.manifest, variant)
        if variant.layer.programs:  # they need the variant's libraries by their stored names
            view |= {file: file for file in variant.layer.files.values()}
        yield backend, {name: file for name, file in view.items() if file in found}


def _overlay(manifest: Manifest, variant: Variant) -> dict[str, str]:
    below = next((v.layer.files for v in manifest.variants if v.level == variant.level), {})
    return manifest.common.files | below | variant.layer.files | variant.layer.programs


def _excuse(library: str, backend: str | None, elsewhere: bool, policy: Policy) -> str | None:
    backends = policy.manifest.backends if policy.manifest else []
    if any(each.name == backend and library in each.runtimes for each in backends):
        return "the loader finds it in the vendor's wheel or toolkit"
    dependency = policy.manifest.dependency if policy.manifest else None
    if dependency and files.matches(library, dependency.libraries):
        return f"{dependency.name} provides it, and the loader imports that first"
    if backend and matches(library, policy.system_libraries.get(backend, ())):
        return "the GPU's driver provides it"
    if (backend or not policy.manifest) and matches(library.lower(), DRIVERS):
        return "the GPU's driver provides it"
    if matches(library.lower(), RULES.outside.redistributable):
        return "it comes with the Visual C++ redistributable, which most machines have"
    return "its search path leads into a dependency, which was not audited" if elsewhere else None


def _search_paths(file: str, binary: Binary, policy: Policy) -> Iterator[Finding]:
    for entry in binary.search_paths:
        if not is_relative(entry) and not matches(
            entry.lower().rstrip("/"), RULES.outside.directories
        ):
            message = f"looks for libraries in {entry}, a path of the machine that built it"
            harmless = not policy.manifest and entry.startswith(_PROTECTED)
            reason = "only an administrator can put libraries there" if harmless else None
            yield finding("search-path", file, Problem(entry, message, reason), policy)


def undefined_symbols(
    interface: Interface, defined: Set[str], has_dependencies: bool
) -> Iterator[Problem]:
    """`defined` has the names that the wheel's binaries export."""
    missing = [n for n in interface.flat_imports - defined if not matches(n, RULES.macos_symbols)]
    if missing:
        message = (
            f"needs {listed(sorted(missing))}, which no library that it links to defines, so "
            "macOS cannot load it; `-undefined dynamic_lookup` hides a library that the link lacks"
        )
        # Extensions of a C++ framework, such as PyTorch, take its symbols in this way.
        undecided = has_dependencies and all(name.startswith("_Z") for name in missing)
        if undecided:
            message += "; undecided, since a dependency may load that library first"
        yield Problem("undefined-symbol", message, undecided=undecided)


def finding(kind: Kind, file: str, problem: Problem, policy: Policy) -> Finding:
    name, message, reason, undecided = problem
    variant = policy.variant(file)
    return Finding(
        kind=kind,
        file=file,
        variant=variant.name if variant else None,
        symbol=name,
        message=message,
        exempt=reason or exempting(policy.exemptions, policy.original(file), name),
        undecided=undecided,
    )
