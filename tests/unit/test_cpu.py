"""Decoding CPUID, and choosing from the result."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wheelset.planning import catalogue
from wheelset.shipped.loader import cpu
from wheelset.shipped.loader.cpu import choose_cpu

ENTRIES = catalogue.builtin()
RULES = {n: r for n, r in msgspec.to_builtins(ENTRIES.features["x86_64"]).items() if "cpuid" in r}
ALL = 0xFFFFFFFF


def manifest(arch, shipped=None):
    levels = ENTRIES.levels_of(arch)
    return {
        "levels": {name: list(ENTRIES.level_features(name)) for name in levels},
        "aliases": {"avx2": "x86-64-v3"},
        "variants": [{"name": name, "level": name} for name in reversed(shipped or levels)],
    }


def chosen(features, arch="x86_64", requested="", shipped=None):
    machine = {"cpu": {"features": list(features)}}
    return choose_cpu(manifest(arch, shipped), machine, requested)["chosen"]


def decode(xcr0=0x600E7, last_leaf=7, osxsave=True):
    """A CPU that sets every bit, in leaves that exist and in those that do not."""

    def cpuid(leaf, subleaf):
        eax = {0: last_leaf, 0x80000000: 0x80000008}.get(leaf, ALL)
        ecx = ALL if osxsave or leaf != 1 else ALL & ~(1 << 27)
        return {"eax": eax, "ebx": ALL, "ecx": ecx, "edx": ALL}

    def xgetbv():
        assert osxsave, "XGETBV faults without OSXSAVE"
        return xcr0

    return cpu.decode_x86(RULES, cpuid, xgetbv)


@pytest.mark.parametrize(
    ("machine", "level"),
    [
        ({}, "x86-64-v4-amx"),
        ({"xcr0": 0xE7}, "x86-64-v4-bf16"),
        ({"xcr0": 0x7}, "x86-64-v3-vnni"),
        ({"xcr0": 0x3}, "x86-64-v2"),
        ({"osxsave": False}, "x86-64-v2"),
        ({"last_leaf": 5}, "x86-64-v2-avx"),
    ],
)
def test_bits_count_only_where_the_leaf_exists_and_the_os_saves_the_state(machine, level):
    assert chosen(decode(**machine)) == level


@pytest.mark.parametrize("arch", ["x86_64", "aarch64"])
@given(data=st.data())
def test_the_choice_is_the_best_level_whose_every_feature_is_there(arch, data):
    known = list(ENTRIES.features[arch])
    present = set(known) - data.draw(st.sets(st.sampled_from(known), max_size=4))
    runnable = [n for n in ENTRIES.levels_of(arch) if present >= set(ENTRIES.level_features(n))]
    assert chosen(present, arch) == runnable[-1]


def test_no_feature_implies_another():
    assert chosen(["avx2", *ENTRIES.level_features("x86-64-v2-avx")]) == "x86-64-v2-avx"
    assert chosen(ENTRIES.level_features("armv8.2-sve"), "aarch64") == "armv8.2-sve"
    assert chosen(["sve2", "i8mm"], "aarch64") == "armv8"


def test_a_request_is_a_ceiling_in_any_spelling():
    shipped = ["x86-64", "x86-64-v2", "x86-64-v4"]
    assert chosen(RULES, requested="AVX2", shipped=shipped) == "x86-64-v2"
    assert chosen(RULES, requested="X86_64_V4", shipped=shipped) == "x86-64-v4"


def test_translation_is_given_as_a_reason():
    machine = {"cpu": {"features": ENTRIES.level_features("x86-64-v2"), "translated": True}}
    choice = choose_cpu(manifest("x86_64"), machine)
    assert choice["chosen"] == "x86-64-v2"
    assert "Rosetta" in choice["passed_over"]["x86-64-v3"]
