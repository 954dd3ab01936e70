"""What the workflow plans, and where it gets wheelset."""

import pytest

from support import projects
from wheelset.ci import own_source
from wheelset.planning import plan, project
from wheelset.planning.plan import Scope

COMMIT, HASH = "a" * 40, "b" * 64
SDE = 'catalogue.targets.sde = { emulator = ["sde64", "-skx", "--"], level = "x86-64-v4" }'


def make(directory, config, platforms, **scope):
    loaded = project.load(projects.make(directory, config=config))
    scope = Scope(**{"use": "workflow", **scope})
    return plan.make(loaded, "linux-x86_64", platforms, "cibuildwheel", scope)


@pytest.mark.parametrize(
    ("config", "platform", "variant", "is_built"),
    [
        ("", "linux-x86_64", "x86-64-v3", True),
        ("", "linux-x86_64", "x86-64-v4", False),
        (SDE, "linux-x86_64", "x86-64-v4", True),
        ('allow-untested = ["linux-x86_64/v4"]', "linux-x86_64", "x86-64-v4", True),
        ('allow-untested = ["linux-x86_64/v4"]', "windows-x86_64", "x86-64-v4", False),
        ('targets = ["qemu:Nehalem"]', "linux-x86_64", "x86-64-v3", False),
        ("", "linux-aarch64", "armv8.6-i8mm", True),
        ("", "macos-aarch64", "armv8.6-i8mm", False),
        ('gpu = ["vulkan"]', "linux-x86_64", "vulkan", True),
        ('gpu = ["vulkan"]', "windows-x86_64", "vulkan", False),
        ('gpu = ["cuda"]', "linux-x86_64", "cuda", False),
        ('gpu = ["cuda"]\nci.gpu-runners.cuda = "a"', "linux-x86_64", "cuda", True),
    ],
)
def test_only_what_is_sure_to_run_is_built(tmp_path, config, platform, variant, is_built):
    planned = make(tmp_path, config, [platform]).platforms[platform]
    assert (variant in planned.variants, variant in planned.left_out) == (is_built, not is_built)


def test_a_pull_request_builds_the_oldest_python_on_each_side(tmp_path):
    selected = tuple(f"cp3{minor}-win_arm64" for minor in range(9, 14))
    full = make(tmp_path, "", ["windows-aarch64"], identifiers=selected)
    assert full.identifiers == list(selected)
    assert full.ordinary["ordinary-win_arm64"].identifiers == selected[:2]
    small = make(tmp_path, "", ["windows-aarch64"], identifiers=selected, pythons=("oldest",))
    assert small.identifiers == ["cp39-win_arm64", "cp311-win_arm64"]
    assert small.steps == full.steps


@pytest.mark.parametrize(
    ("url", "info", "requirement"),
    [
        ("https://github.com/a/b", "git", f"wheelset @ git+https://github.com/a/b@{COMMIT}"),
        ("https://github.com/a.whl", "hash", f"wheelset @ https://github.com/a.whl#sha256={HASH}"),
        ("https://github.com/a.whl", "none", None),
        ("https://github.com/a.tar.gz", "hash", None),
        ("https://user:secret@github.com/a/b", "git", None),
        ("ssh://git@github.com/a/b", "git", None),
        ("https://git.example.internal/a/b", "git", None),
        ("file:///home/a/b", "git", None),
    ],
)
def test_only_a_pinned_public_source_is_named(url, info, requirement):
    details = {
        "git": {"vcs_info": {"vcs": "git", "commit_id": COMMIT, "requested_revision": "main"}},
        "hash": {"archive_info": {"hashes": {"sha256": HASH}}},
        "none": {"archive_info": {}},
    }
    source = own_source.from_origin({"url": url, **details[info]})
    assert (source and source.requirement) == requirement
