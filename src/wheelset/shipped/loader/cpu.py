"""Which features the CPU and the operating system allow, never by model name, and which variant.

The two halves share a module because each one more adds 3% to the loader's import time.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any

    Rules = Mapping[str, Mapping[str, Any]]
    Registers = Mapping[str, int]

_CODE = os.path.join(os.path.dirname(__file__), "cpuid.bin")
_CODE_CHECKSUM = (66, 5889)
TOO_OLD = "needs a CPU of level"
_OSXSAVE = 1 << 27
_AMX_STATE = 0x60000


def unmet(message: str) -> "ImportError":
    """The error for a request that cannot be met, which alone gets past the loader's hook."""
    error = ImportError(message)
    error.requested = True  # type: ignore[attr-defined]
    return error


def level_named(manifest: "Mapping[str, Any]", given: str) -> "str | None":
    name = given.strip().lower().replace("_", "-")
    level: str = manifest["aliases"].get(name, name)
    return level if level in manifest["levels"] else None


def choose_cpu(
    manifest: "Mapping[str, Any]", machine: "Mapping[str, Any]", requested: str = ""
) -> "dict[str, Any]":
    """The best variant that the machine runs, and why each other one was passed over.

    A `requested` level is a ceiling, so one setting serves packages that ship different levels.
    """
    levels, cpu = manifest["levels"], machine["cpu"]
    baseline = manifest["variants"][-1]["level"]
    # A CPU that could not be probed gets the baseline, as it would from an ordinary wheel.
    allowed = present = {*cpu["features"], *(levels[baseline] if "error" in cpu else ())}
    if lacking := [feature for feature in levels[baseline] if feature not in present]:
        raise unmet(
            f"{manifest['name']} {TOO_OLD} {baseline}, but this one lacks {', '.join(lacking)}"
        )
    level = None
    if requested:
        level = level_named(manifest, requested)
        if level is None:
            raise unmet(
                f"WHEELSET_CPU={requested} is not a CPU level; the levels are {', '.join(levels)}"
            )
        lacking = [feature for feature in levels[level] if feature not in present]
        if lacking and "error" not in cpu:  # it is a ceiling, so an unknown CPU gets the baseline
            raise unmet(f"WHEELSET_CPU={requested}, but this CPU lacks {', '.join(lacking)}")
        allowed = present.intersection(levels[level])

    chosen = None
    reasons = {}
    # Two levels may need the same features, and then only the name tells them apart.
    can_run = level and allowed.issuperset(levels[level])
    exact = can_run and any(variant["level"] == level for variant in manifest["variants"])
    for variant in manifest["variants"]:
        name, needed = variant["name"], levels[variant["level"]]
        lacking = [feature for feature in needed if feature not in present]
        if lacking:
            reasons[name] = cpu.get("error") or f"this CPU lacks {', '.join(lacking)}"
            if cpu.get("translated"):
                reasons[name] += " (Python is translated by Rosetta; a native one is faster)"
        elif not allowed.issuperset(needed) or (exact and not chosen and variant["level"] != level):
            reasons[name] = f"above WHEELSET_CPU={requested}"
        elif chosen:
            reasons[name] = f"{chosen} is better"
        else:
            chosen = name
    return {"chosen": chosen, "passed_over": reasons, "features": sorted(allowed)}


def system() -> str:
    return {"win32": "windows", "darwin": "macos"}.get(sys.platform, sys.platform)


def architecture() -> str:
    """The architecture of this Python, which under emulation is not the hardware's."""
    if sys.platform == "win32":
        # Some builds cut `sys.version` short, before the architecture.
        build = f"{sys.version} {getattr(sys, 'winver', '')}".upper()
        machine = "arm64" if "ARM64" in build else "amd64"
    else:
        machine = os.uname().machine
    return {"amd64": "x86_64", "arm64": "aarch64"}.get(machine, machine)


def probe(rules: "Rules") -> "dict[str, Any]":
    """This machine's profile, with those of the features in `rules` that it has."""
    cpu: dict[str, Any] = {"features": []}
    try:
        if system() == "macos" and _sysctl("sysctl.proc_translated"):
            cpu["translated"] = True
        cpu["features"] = (_x86 if architecture() == "x86_64" else _arm)(rules)
    except Exception as error:  # the baseline needs no probe
        cpu["error"] = f"the CPU could not be probed: {error}"
    return {"format": 1, "os": system(), "arch": architecture(), "cpu": cpu}


def permit(features: "list[str]", rules: "Rules") -> "list[str]":
    """Request AMX permission with arch_prctl(ARCH_REQ_XCOMP_PERM). Returns the features denied."""
    tiles = [name for name in features if rules[name].get("state", 0) & _AMX_STATE]
    if not tiles or system() != "linux":
        return []
    try:
        from .native import call
    except ImportError:  # only the interpreter that chose these features can have got this far
        return []

    arch_prctl, request_permission, tile_data = 158, 0x1023, 18
    return tiles if call("syscall", arch_prctl, request_permission, tile_data) else []


def decode_x86(
    rules: "Rules", cpuid: "Callable[[int, int], Registers]", xcr0: "Callable[[], int]"
) -> "list[str]":
    """The features whose bit is set and whose registers the operating system saves."""
    leaves: dict[tuple[int, int], Registers] = {}

    def read(leaf: int, subleaf: int = 0) -> "Registers":
        # CPUID is slow in a virtual machine, and past its last leaf it returns another's data.
        if (leaf, subleaf) not in leaves:
            first = leaf & 0x80000000
            exists = leaf == first or leaf <= read(first).get("eax", 0)
            if leaf == 7 and subleaf:
                exists = subleaf <= read(7).get("eax", 0)
            leaves[leaf, subleaf] = cpuid(leaf, subleaf) if exists else {}
        return leaves[leaf, subleaf]

    enabled = xcr0() if read(1).get("ecx", 0) & _OSXSAVE else 0
    found = []
    for name, rule in rules.items():
        leaf, subleaf, register, bit = rule["cpuid"]
        if read(leaf, subleaf).get(register, 0) >> bit & 1 and not rule.get("state", 0) & ~enabled:
            found.append(name)
    return found


def _x86(rules: "Rules") -> "list[str]":
    if system() == "macos":
        return decode_x86(rules, _macos_cpuid, _macos_xcr0)
    from .native import call

    code = _map_code()

    def execute(entry: int, eax: int, ecx: int) -> "Registers":
        data = bytearray(16)
        registers = memoryview(data).cast("I")
        registers[0], registers[2] = eax, ecx
        call(code + entry, data)
        return dict(zip(("eax", "ebx", "ecx", "edx"), registers))

    return decode_x86(rules, lambda a, c: execute(0, a, c), lambda: execute(48, 0, 0)["eax"])


def _map_code() -> int:
    """The address of cpuid.bin's entry point. No page is ever both writable and executable."""
    from .native import call

    with open(_CODE, "rb", buffering=0) as file:
        code = file.read()
        if (len(code), sum(code)) != _CODE_CHECKSUM:
            raise OSError(f"{_CODE} is damaged")
        if system() == "windows":
            commit_and_reserve, read_write, execute_read = 0x3000, 0x04, 0x20
            address = call("VirtualAlloc", 0, len(code), commit_and_reserve, read_write)
            if address:
                call("RtlMoveMemory", address, code, len(code))
                if call("VirtualProtect", address, len(code), execute_read, bytearray(8)) & 0xFF:
                    return address + 3
        else:
            # Mapped from its file as a library is, which policies against new code allow.
            read_execute, private = 0x5, 0x2
            address = call("mmap", 0, 4096, read_execute, private, file.fileno(), 0)
            if address != -1:
                return address
    raise OSError(f"{_CODE} may not be executed")


def _sysctl(name: str) -> int:
    from .native import call

    value, size = bytearray(8), bytearray((8).to_bytes(8, "little"))
    call("sysctlbyname", name.encode(), value, size, 0, 0)  # an unknown name leaves zero
    return int.from_bytes(value, "little")


def _macos_cpuid(leaf: int, subleaf: int) -> "Registers":
    """The kernel's copy of CPUID: a hardened Python may not run unsigned code."""
    if leaf in (0, 0x80000000):
        return {"eax": 0x80000001 if leaf else 7}
    name, low = {1: ("", "edx"), 7: ("leaf7_", "ebx"), 0x80000001: ("ext", "edx")}[leaf]
    bits = _sysctl(f"machdep.cpu.{name}feature_bits")
    return {low: bits & 0xFFFFFFFF, "ecx": bits >> 32}


def _macos_xcr0() -> int:
    """macOS turns AVX-512 on at first use, and corrupts its registers before 12.2 (Darwin 21.3)."""
    darwin = [int(part) for part in os.uname().release.split(".")[:2]]
    if _sysctl("hw.optional.avx512f") and darwin >= [21, 3]:
        return 0xE7
    return 0x7 if _sysctl("hw.optional.avx1_0") else 0x3


def _arm(rules: "Rules") -> "list[str]":
    from .native import call

    key = {"macos": "sysctl", "windows": "windows"}.get(system(), "hwcap")

    def present(query: "Any") -> int:
        if key == "sysctl":
            return _sysctl(query)
        if key == "windows":
            return call("IsProcessorFeaturePresent", query) & 0xFF
        return int(call("getauxval", query[0]) >> query[1] & 1)

    return [name for name, rule in rules.items() if key in rule and present(rule[key])]
