"""Risks that a wheel's files show. Each is a warning, since the wheel may well work."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from wheelset.formats import instructions, wheels
from wheelset.formats.binaries import Binary, Code, Interface
from wheelset.steps.audit import search, tags
from wheelset.steps.audit.rules import listed, runtime_reason
from wheelset.steps.audit.tags import Promise
from wheelset.system import files

Linked = Mapping[str, tuple[Binary, Interface]]

_GIL_NOT_USED = (4).to_bytes(8, "little") + (1).to_bytes(8, "little")
"""The module slot `{Py_mod_gil, Py_MOD_GIL_NOT_USED}`."""
_OPENMP = re.compile(r"(?:lib[gi]?omp|vcomp)[\d.-]", re.IGNORECASE)
_REPAIR_HASH = re.compile(r"-[0-9a-f]{8,}")


def of_file(
    path: Path, binary: Binary, interface: Interface, codes: list[Code], promise: Promise
) -> Iterator[str]:
    if interface.static_tls and not binary.executable:
        yield (
            f"takes {interface.static_tls:,} bytes of static TLS, of which glibc keeps about 1,600 "
            "for all the libraries that a process loads, so the import can fail after another "
            "package's; avoid the initial-exec TLS model"
        )
    free_threaded = any(re.fullmatch(r"cp\d+t", tag.abi) for tag in promise.tags)
    if free_threaded and binary.module_inits and _enables_gil(path, interface):
        yield (
            "turns the GIL on for the whole process when it is imported; if it is thread-safe, "
            "declare that with Py_mod_gil or PyUnstable_Module_SetGIL"
        )
    if any(instructions.is_unoptimised(path, code) for code in codes):
        yield "looks compiled without optimisation; build in release mode, or with -O2"
    if tags.locks_constexpr_mutex(interface) and "msvcp140.dll" in map(str.lower, binary.needed):
        yield (
            "crashes when it locks a std::mutex if the process has loaded an msvcp140.dll older "
            "than 14.40; bundle the runtime with delvewheel, or define "
            "_DISABLE_CONSTEXPR_MUTEX_CONSTRUCTOR"
        )


def _enables_gil(path: Path, interface: Interface) -> bool:
    if "PyUnstable_Module_SetGIL" in interface.imports or search.holds(path, _GIL_NOT_USED):
        return False
    # The C++ binding libraries fill in a module's slots at run time, where they cannot be seen.
    is_cxx = any(name.startswith(("_Z", "__cxa_throw", "_CxxThrow")) for name in interface.imports)
    single_phase = "PyModule_Create2" in interface.imports
    return single_phase or ("PyModuleDef_Init" in interface.imports and not is_cxx)


def of_wheel(wheel: str, promise: Promise, linked: Linked, licences: str) -> Iterator[str]:
    """`licences` has the names and text of the wheel's licence files, in lower case."""
    needed = {posixpath.basename(name) for binary, _ in linked.values() for name in binary.needed}
    if len(runtimes := sorted({name.lower() for name in needed if _OPENMP.match(name)})) > 1:
        yield (
            f"the wheel loads two OpenMP runtimes or more ({', '.join(runtimes)}), so a thread "
            "limit reaches only one; link everything to the same one"
        )
    bundled = {_stem(name): name for name in linked if files.matches(name, wheels.VENDORED)}
    if unlicensed := [
        posixpath.basename(name)
        for stem, name in bundled.items()
        if stem not in licences and not runtime_reason(name)
    ]:
        yield (
            f"the wheel bundles {listed(unlicensed)}, which no licence file in it names; "
            "add each library's licence to `license-files`"
        )
    project = re.sub(r"[-_.]", "", wheel.partition("-")[0]).lower()
    sonames = {
        binary.soname or posixpath.basename(name)
        for name, (binary, _) in linked.items()
        if binary.format != "macho" and not binary.module_inits
    }
    if common := sorted(
        name
        for name in sonames & needed
        if not _REPAIR_HASH.search(name) and project not in re.sub(r"[-_.]", "", name).lower()
    ):
        yield (
            f"{listed(common)}: if another package ships a library with the same SONAME or DLL "
            "name, whichever is loaded first serves both; put the project's name in it"
        )
    if promise.oldest("manylinux") and not tags.policies():
        yield "auditwheel is not installed, so only glibc's symbol versions were checked"


def _stem(path: str) -> str:
    """`gomp` for `p.libs/libgomp-a34b3233.so.1`."""
    name = posixpath.basename(path).lower().removeprefix("lib")
    return re.split(r"[-._\d]", name)[0] or name
