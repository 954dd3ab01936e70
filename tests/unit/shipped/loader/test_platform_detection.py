"""CPU detection on macOS and Windows, with the system's C functions replaced."""

import os
import sys
from types import SimpleNamespace

import msgspec
import pytest

from wheelset.planning import catalogue
from wheelset.shipped.loader import cpu, native

ENTRIES = catalogue.builtin()
RULES = msgspec.to_builtins(ENTRIES.features)

SKYLAKE_SERVER = {
    "machdep.cpu.feature_bits": 0x7FFEFBFF_BFEBFBFF,
    "machdep.cpu.leaf7_feature_bits": 0xD39FFFFB,
    "machdep.cpu.extfeature_bits": 0x121_2C100800,
    "hw.optional.avx1_0": 1,
    "hw.optional.avx512f": 1,
}
# SSE3, SSSE3, CX16, SSE4.1, SSE4.2 and POPCNT, and SAHF.
ROSETTA = {
    "machdep.cpu.feature_bits": sum(1 << bit for bit in (0, 9, 13, 19, 20, 23)) << 32,
    "machdep.cpu.extfeature_bits": 1 << 32,
    "sysctl.proc_translated": 1,
}
M1 = dict.fromkeys(
    [
        *("hw.optional.armv8_crc32", "hw.optional.armv8_1_atomics", "hw.optional.neon_fp16"),
        *("hw.optional.arm.FEAT_RDM", "hw.optional.arm.FEAT_DotProd"),
    ],
    1,
)
M4 = M1 | {"hw.optional.arm.FEAT_I8MM": 1, "hw.optional.arm.FEAT_SME": 1}


def best_level(machine):
    present = set(machine["cpu"]["features"])
    levels = ENTRIES.levels_of(machine["arch"])
    return [level for level in levels if present.issuperset(ENTRIES.level_features(level))][-1]


def probe(platform, call, **replaced):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(native, "call", call)
        patch.setattr(sys, "platform", platform)
        patch.setattr(sys, "version", replaced.get("version", sys.version))
        patch.setattr(os, "uname", lambda: SimpleNamespace(**replaced), raising=False)
        return cpu.probe(RULES[cpu.architecture()])


def mac(values, machine, darwin="24.0.0"):
    def call(function, name, value, *_):
        assert function == "sysctlbyname"  # a hardened Python may run no code of ours
        if name.decode() not in values:
            return -1
        value[:] = values[name.decode()].to_bytes(8, "little")
        return 0

    return probe("darwin", call, machine=machine, release=darwin)


@pytest.mark.parametrize(
    ("values", "machine", "darwin", "level"),
    [
        (SKYLAKE_SERVER, "x86_64", "21.3.0", "x86-64-v4"),
        (SKYLAKE_SERVER, "x86_64", "21.2.0", "x86-64-v3"),  # it would corrupt the mask registers
        (SKYLAKE_SERVER | {"hw.optional.avx512f": 0}, "x86_64", "24.0.0", "x86-64-v3"),
        (ROSETTA, "x86_64", "23.0.0", "x86-64-v2"),
        (M1, "arm64", "24.0.0", "armv8.2-dotprod"),
        (M4, "arm64", "24.0.0", "armv8.6-i8mm"),  # SME, and no SVE
        ({}, "arm64", "20.1.0", "armv8"),
    ],
)
def test_a_mac_gets_its_level(values, machine, darwin, level):
    assert best_level(mac(values, machine, darwin)) == level


def test_rosetta_is_noticed():
    assert mac(ROSETTA, "x86_64")["cpu"]["translated"]
    assert "translated" not in mac(SKYLAKE_SERVER, "x86_64")["cpu"]


@pytest.mark.parametrize(
    ("present", "level"),
    [
        ({31}, "armv8"),
        ({31, 34, 43, 67}, "armv8.2-dotprod"),
        ({31, 34, 43, 66, 67}, "armv8.6-i8mm"),
        ({31, 34, 43, 46, 47, 66, 67}, "armv9-sve2"),
    ],
)
def test_windows_on_arm_gets_its_level(present, level):
    def call(function, feature):
        assert function == "IsProcessorFeaturePresent"
        return 0xABCD << 32 | (feature in present)  # the register's upper half is not the answer

    machine = probe("win32", call, version="3.12.1 [MSC v.1937 64 bit (ARM64)]")
    assert (machine["os"], best_level(machine)) == ("windows", level)


def test_windows_that_forbids_new_code_gets_the_baseline_and_a_reason():
    def call(function, *_):
        return {"VirtualAlloc": 0x10000, "RtlMoveMemory": 0, "VirtualProtect": 0}[function]

    machine = probe("win32", call, version="3.12.1 [MSC v.1937 64 bit (AMD64)]")
    assert best_level(machine) == "x86-64"
    assert "may not be executed" in machine["cpu"]["error"]
