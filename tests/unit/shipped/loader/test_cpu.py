"""Decoding CPUID, and choosing from the result."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wheelset.formats.manifest import levels as levels_of
from wheelset.planning import catalogue
from wheelset.shipped.loader import cpu, x86

ENTRIES = catalogue.builtin()
RULES = {n: r for n, r in msgspec.to_builtins(ENTRIES.features["x86_64"]).items() if "cpuid" in r}
ALL = 0xFFFFFFFF


def manifest(arch, shipped=None):
    levels = ENTRIES.levels_of(arch)
    return {
        "levels": {name: list(ENTRIES.level_features(name)) for name in levels},
        "features": dict.fromkeys(ENTRIES.features[arch]),
        "aliases": {"avx2": "x86-64-v3"},
        "variants": [{"name": name, "level": name} for name in reversed(shipped or levels)],
    }


def chosen(features, arch="x86_64", requested="", shipped=None):
    return cpu.choose(manifest(arch, shipped), {"features": list(features)}, requested)["chosen"]


def decode(xcr0=0x600E7, last_leaf=7, osxsave=True):
    """A CPU that sets every bit, in leaves that exist and in those that do not."""

    def cpuid(leaf, subleaf):
        eax = {0: last_leaf, 0x80000000: 0x80000008}.get(leaf, ALL)
        ecx = ALL if osxsave or leaf != 1 else ALL & ~(1 << 27)
        return {"eax": eax, "ebx": ALL, "ecx": ecx, "edx": ALL}

    def xgetbv():
        assert osxsave, "XGETBV faults without OSXSAVE"
        return xcr0

    return x86.decode(RULES, cpuid, xgetbv)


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


def test_a_request_may_add_features_in_any_order():
    entries = ENTRIES.with_levels(["x86-64-v2+aes", "x86-64-v3+aes", "x86-64-v3+aes+pclmul"])
    levels, aliases = levels_of(entries, "x86-64-v2+aes")
    described = {
        "levels": levels,
        "aliases": aliases,
        "features": RULES,
        "variants": [{"name": name, "level": name} for name in reversed(levels)],
    }
    for requested, level in {
        "x86-64": "x86-64-v2+aes",
        "avx2": "x86-64-v3+aes",
        "x86-64-v3+pclmul+aes": "x86-64-v3+aes+pclmul",
        "x86-64-v3+sha": "x86-64-v3+aes",
    }.items():
        assert cpu.choose(described, {"features": list(RULES)}, requested)["chosen"] == level
    with pytest.raises(ImportError, match="is not a CPU level"):
        cpu.choose(described, {"features": list(RULES)}, "x86-64-v3+aez")


def test_translation_is_given_as_a_reason():
    machine = {"cpu": {"features": ENTRIES.level_features("x86-64-v2"), "translated": True}}
    choice = cpu.choose(manifest("x86_64"), machine["cpu"])
    assert choice["chosen"] == "x86-64-v2"
    assert "Rosetta" in choice["passed_over"]["x86-64-v3"]
