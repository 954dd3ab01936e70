"""Planning a release whose baseline is above the architecture's."""

import pytest

from wheelset.planning import plan, project
from wheelset.system.errors import UsageError


def levels(directory, config, platform):
    (directory / "pyproject.toml").write_text(f"[tool.wheelset]\n{config}")
    return list(plan.make(project.load(directory), platform).platforms[platform].variants)


@pytest.mark.parametrize("platform", ["linux-x86_64", "macos-x86_64", "windows-x86_64"])
def test_the_baseline_comes_first_on_every_system(tmp_path, platform):
    assert levels(tmp_path, 'baseline = "v2"', platform)[:2] == ["x86-64-v2", "x86-64-v2-avx"]


@pytest.mark.parametrize("platform", ["linux-aarch64", "macos-aarch64", "windows-aarch64"])
def test_each_architecture_has_its_own(tmp_path, platform):
    assert levels(tmp_path, 'baseline = "v3"', platform)[0] == "armv8"
    assert levels(tmp_path, 'baseline = ["v3", "dotprod"]', platform)[0] == "armv8.2-dotprod"


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('baseline = ["v2", "v3"]', "name either x86-64-v2 or x86-64-v3"),
        ('baseline = "v3"\ncpu = ["avx"]', "x86-64-v2-avx does not include the baseline"),
        ('baseline = "x86-64-v22"', "x86-64-v2"),
    ],
)
def test_contradictions_are_refused(tmp_path, config, message):
    with pytest.raises(UsageError, match=message):
        levels(tmp_path, config, "linux-x86_64")
