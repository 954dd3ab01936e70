"""What a wheel's tags promise of the system, checked against what its binaries need."""

import importlib.util
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import msgspec
from packaging.tags import Tag, parse_tag

from wheelset.formats.binaries import Binary, Code, Format, Interface
from wheelset.steps.audit.rules import RULES, Problem, matches
from wheelset.system.architectures import ARCHITECTURES, of_tag
from wheelset.system.errors import BadWheelError

_FORMATS: dict[str, Format] = {
    "linux": "elf",
    "android": "elf",
    "macosx": "macho",
    "ios": "macho",
    "win": "pe",
}
_LEGACY = {"manylinux1": (2, 5), "manylinux2010": (2, 12), "manylinux2014": (2, 17)}
_VERSIONED = re.compile(r"(manylinux|musllinux|macosx)_(\d+)_(\d+)_(\w+)")
_LARGE_PAGES = ("aarch64", "ppc64")
_BIG_SUR = (11, 0)
_CONSTEXPR_MUTEX = (14, 40)
STATIC_LIBSTDCXX = frozenset(
    {
        "_ZNSt6locale7classicEv",
        "_ZNSt8ios_base4InitC1Ev",
        "_ZN9__gnu_cxx27__verbose_terminate_handlerEv",
    }
)
"""Functions that no header defines, nor the `libstdc++_nonshared.a` of manylinux's compilers."""

Version = tuple[int, ...]


@dataclass(frozen=True)
class Promise:
    """The tags of one wheel."""

    tags: frozenset[Tag]

    @classmethod
    def of(cls, wheel: str) -> "Promise":
        parts = wheel.removesuffix(".whl").split("-")
        if len(parts) < 5 or not all(all(part.split(".")) for part in parts[-3:]):
            raise BadWheelError(f"{wheel} is not named as a wheel is: NAME-VERSION-PY-ABI-PLATFORM")
        # A variant wheel has its label after the platform.
        labelled = len(parts) > 5 and not re.search("|".join([*_FORMATS, "any"]), parts[-1])
        return cls(parse_tag("-".join(parts[-4:-1] if labelled else parts[-3:])))

    @property
    def platform(self) -> str:
        return ".".join(sorted({tag.platform for tag in self.tags}))

    @property
    def format(self) -> Format | None:
        word = re.search("|".join(_FORMATS), self.platform)
        return _FORMATS[word[0]] if word else None

    @property
    def arches(self) -> list[str]:
        """Those of its architectures that can be decoded."""
        return sorted(of_tag(self.platform))

    def fits(self, binary: Binary) -> bool:
        """Whether the wheel's platform can load a binary."""
        if self.format is None:
            return True
        decodable = set(ARCHITECTURES).intersection(binary.arches)
        same = (
            not decodable.isdisjoint(self.arches)
            if self.arches
            else len(decodable) < len(binary.arches)
        )
        return binary.format == self.format and same

    def oldest(self, system: str) -> tuple[Version, str] | None:
        """The oldest `manylinux`, `musllinux` or `macosx` that it claims, and the architecture."""
        found = []
        for tag in self.tags:
            name, _, arch = tag.platform.partition("_")
            if name in _LEGACY and system == "manylinux":
                found.append((_LEGACY[name], arch))
            elif (match := _VERSIONED.fullmatch(tag.platform)) and match[1] == system:
                found.append(((int(match[2]), int(match[3])), match[4]))
        return min(found, default=None)

    def assumed(self, code: Code) -> set[str]:
        """The ISA extensions of every machine that the tags admit."""
        extensions = set(RULES.assumed.get(code.format, {}).get(code.arch, ()))
        macos = self.oldest("macosx")
        for version, added in RULES.assumed_from_macos.items():
            if macos and macos[0] >= tuple(map(int, version.split("."))):
                extensions.update(added)
        return extensions


def check(
    promise: Promise, binary: Binary, interface: Interface, bundled: Mapping[str, str | None]
) -> Iterator[Problem]:
    """`bundled` has the wheel's own file for each library that the binary needs, or None."""
    for library in binary.needed:
        if matches(library.lower().rpartition("/")[2], RULES.debug_runtimes):
            message = f"needs {library}, a debug runtime that users lack; build in release mode"
            yield Problem("debug-runtime", message)
    if binary.format == "macho":
        yield from _deployment_target(promise, interface)
    if interface.bad_signature:
        yield Problem(
            "code-signature",
            "has no code signature that matches its contents, so macOS on Arm kills the process "
            "that loads it; after the last edit, run `codesign --force --sign -`",
        )
    if binary.format != "elf":
        return
    yield from _symbol_versions(promise, interface, bundled)
    wanted = 16 if "android" in promise.platform else 64
    if interface.misaligned:
        yield Problem(
            "page-size",
            "has a segment whose address and file offset are not aligned to the same place in a "
            "page, so no system can load it; run strip before patchelf, not after",
        )
    elif binary.arch.startswith(_LARGE_PAGES) and (interface.page_size or 0) < wanted << 10:
        yield Problem(
            "page-size",
            f"has segments that are not aligned for {wanted} KiB pages, so kernels with such pages "
            f"cannot load it; link with -Wl,-z,max-page-size={wanted << 10}",
        )
    if binary.executable:
        return
    if interface.executable_stack:
        yield Problem(
            "executable-stack",
            "asks for an executable stack (PT_GNU_STACK), which glibc 2.41 and later refuse at "
            "import; give each assembly file a .note.GNU-stack section, or link with "
            "-Wl,-z,noexecstack",
        )
    if interface.exports & STATIC_LIBSTDCXX and "libstdc++" not in (binary.soname or ""):
        yield Problem(
            "static-libstdc++",
            "exports its static copy of libstdc++, which clashes with other C++ libraries in the "
            "process; link with -Wl,--exclude-libs,ALL, or without -static-libstdc++",
        )


def locks_constexpr_mutex(interface: Interface) -> bool:
    """Since Visual Studio 17.10, `std::mutex` skips a call that older runtimes need."""
    imports = interface.imports
    is_new = interface.linker >= _CONSTEXPR_MUTEX
    return is_new and "_Mtx_lock" in imports and "_Mtx_init_in_situ" not in imports


def old_cxx_runtime(
    interface: Interface, bundled: Mapping[str, Interface | None]
) -> Iterator[Problem]:
    """Microsoft supports a C++ runtime only if it is as new as the linker of its user."""
    for name, runtime in bundled.items():
        if runtime and name.lower().startswith("msvcp140") and runtime.linker < interface.linker:
            message = (
                f"was linked by Visual C++ {_dotted(interface.linker)}, but the wheel's {name} is "
                f"the older runtime of {_dotted(runtime.linker)}; bundle the compiler's own"
            )
            if runtime.linker < _CONSTEXPR_MUTEX and locks_constexpr_mutex(interface):
                yield Problem("c++-runtime", f"{message}, or locking a std::mutex crashes")
            else:
                yield Problem("c++-runtime", message, "it uses nothing that is known to crash")


def _deployment_target(promise: Promise, interface: Interface) -> Iterator[Problem]:
    claimed = promise.oldest("macosx")
    for arch, needed in interface.minimum_macos:
        if claimed is None or arch not in promise.arches:
            continue
        # The first Arm Macs ran 11.0, which older tools call 10.16.
        oldest = (
            max(claimed[0], _BIG_SUR) if arch == "aarch64" or claimed[0] > (10, 15) else claimed[0]
        )
        if needed > oldest:
            yield Problem(
                "macos-version",
                f"needs macOS {_dotted(needed)}, but the wheel's tag says {_dotted(claimed[0])}; "
                "set MACOSX_DEPLOYMENT_TARGET for everything that is built or bundled",
                "tags name only the major version of macOS 11 and later"
                if needed[0] == oldest[0] >= _BIG_SUR[0]
                else None,
            )


class _Manylinux(msgspec.Struct):
    name: str
    symbol_versions: dict[str, dict[str, list[str]]]


@cache
def policies() -> dict[Version, _Manylinux]:
    """auditwheel's record of what the distributions of each glibc version have, if installed."""
    spec = importlib.util.find_spec("auditwheel")  # importing it would take longer than an audit
    if not spec or not spec.origin:
        return {}
    content = (Path(spec.origin).parent / "policy/manylinux-policy.json").read_bytes()
    listed = msgspec.json.decode(content, type=list[_Manylinux])
    return {_numbers(policy.name): policy for policy in listed if policy.symbol_versions}


def _symbol_versions(
    promise: Promise, interface: Interface, bundled: Mapping[str, str | None]
) -> Iterator[Problem]:
    if not (claimed := promise.oldest("manylinux")):
        return
    glibc, arch = claimed
    known = {version: p for version, p in policies().items() if arch in p.symbol_versions}
    nearest = max((version for version in known if version <= glibc), default=None)
    allowed = known[nearest].symbol_versions[arch] if nearest and glibc <= max(known) else {}
    beyond: dict[str, tuple[Version, str, str]] = {}
    for library, version, symbol in interface.versions:
        family, _, number = version.partition("_")
        if family == "GLIBC" and number[:1].isdigit():
            missing = _numbers(number)[:2] > glibc
        else:
            missing = family in allowed and number not in allowed[family]
        if missing and not bundled.get(library):
            found = _numbers(number), version, symbol
            beyond[family] = max(beyond.get(family, found), found)
    for _, version, symbol in beyond.values():
        yield Problem(
            "symbol-version",
            f"needs {version}{f' for {symbol}' if symbol else ''}, which is newer than the tag "
            f"manylinux_{glibc[0]}_{glibc[1]} allows; let auditwheel choose the tag, or build on "
            "an older system",
        )


def _numbers(text: str) -> Version:
    return tuple(map(int, re.findall(r"\d+", text)))


def _dotted(version: Version) -> str:
    return ".".join(map(str, version))
