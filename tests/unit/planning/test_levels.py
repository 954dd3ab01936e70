"""Levels with more features, such as `x86-64-v3+aes`."""

import pytest

from wheelset.planning import catalogue, plan, project
from wheelset.system.errors import UsageError


def variants(directory, config, platform="linux-x86_64"):
    (directory / "pyproject.toml").write_text(f"[tool.wheelset]\n{config}")
    return plan.make(project.load(directory), platform).platforms[platform].variants


@pytest.mark.parametrize(
    ("given", "name"),
    [
        ("x86-64-v3+pclmul+aes", "x86-64-v3+aes+pclmul"),
        ("V2 + AES+aes", "x86-64-v2+aes"),
        ("avx2+fma", "x86-64-v3"),
        ("x86-64+sse4_1+pclmulqdq", "x86-64+pclmul+sse4.1"),
        ("armv8+crc", "armv8+crc"),
    ],
)
def test_each_spelling_has_one_name(given, name):
    assert catalogue.builtin().level_name(given) == name


def test_a_misspelt_feature_is_named(tmp_path):
    with pytest.raises(UsageError, match=r"CPU feature 'pclmull'\. Did you mean 'pclmul'"):
        variants(tmp_path, 'cpu = ["v3+pclmull"]')


def test_a_feature_brings_those_that_its_flag_turns_on():
    known = catalogue.builtin().with_levels(["x86-64+sse4.1"])
    assert set(known.level_features("x86-64+sse4.1")) == {"sse3", "ssse3", "sse4.1"}


def test_a_level_ranks_above_its_base_and_has_the_flags(tmp_path):
    planned = variants(tmp_path, 'cpu = ["v4", "v2+aes+sha", "v2+aes", "v2"]')
    names = ["x86-64", "x86-64-v2", "x86-64-v2+aes", "x86-64-v2+aes+sha", "x86-64-v4"]
    assert list(planned) == names
    assert planned["x86-64-v2+aes"].options.flags == ("-march=x86-64-v2", "-maes")
    planned = variants(tmp_path, 'cpu = ["dotprod+aes"]', "linux-aarch64")
    assert planned["armv8.2-dotprod+aes"].options.flags == ("-march=armv8.2-a+fp16+dotprod+aes",)


@pytest.mark.parametrize("cpu", ["", 'cpu = ["x86-64-v2-avx", "v3", "v4"]', 'cpu = ["default"]'])
def test_every_level_has_the_features_of_the_baseline(tmp_path, cpu):
    planned = variants(tmp_path, f'baseline = "v2+aes"\nvariants.v3.flags = ["-DX"]\n{cpu}')
    assert list(planned) == [f"x86-64-{each}+aes" for each in ("v2", "v2-avx", "v3", "v4")]
    assert planned["x86-64-v3+aes"].options.flags[-1] == "-DX"
