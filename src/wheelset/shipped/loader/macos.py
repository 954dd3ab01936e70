"""A Mac's CPU features, from sysctl: a hardened Python may not run unsigned code."""

import os

from . import native

TYPE_CHECKING = False
if TYPE_CHECKING:
    from .types import Registers, Rules


def detect(rules: "Rules") -> "dict[str, object]":
    if os.uname().machine == "x86_64":
        from .x86 import decode

        features = decode(rules, _cpuid, _xcr0)
    else:
        features = [n for n, rule in rules.items() if "sysctl" in rule and _sysctl(rule["sysctl"])]
    translated = {"translated": True} if _sysctl("sysctl.proc_translated") else {}
    return {"features": features, **translated}


def _sysctl(name: str) -> int:
    value, size = bytearray(8), bytearray((8).to_bytes(8, "little"))
    native.call("sysctlbyname", name.encode(), value, size, 0, 0)  # an unknown name leaves zero
    return int.from_bytes(value, "little")


def _cpuid(leaf: int, subleaf: int) -> "Registers":
    """The kernel's copy of CPUID."""
    if leaf in (0, 0x80000000):
        return {"eax": 0x80000001 if leaf else 7}
    name, low = {1: ("", "edx"), 7: ("leaf7_", "ebx"), 0x80000001: ("ext", "edx")}[leaf]
    bits = _sysctl(f"machdep.cpu.{name}feature_bits")
    return {low: bits & 0xFFFFFFFF, "ecx": bits >> 32}


def _xcr0() -> int:
    """macOS turns AVX-512 on at first use, and corrupts its registers before 12.2 (Darwin 21.3)."""
    darwin = [int(part) for part in os.uname().release.split(".")[:2]]
    if _sysctl("hw.optional.avx512f") and darwin >= [21, 3]:
        return 0xE7
    return 0x7 if _sysctl("hw.optional.avx1_0") else 0x3
