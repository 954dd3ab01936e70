"""What the workflow plans, and where it gets wheelset."""

import os
import shutil
from pathlib import Path

import pytest

from support import projects
from wheelset.ci import jobs, overview, own_source, sde
from wheelset.planning import catalogue, plan, project
from wheelset.planning.plan import Scope
from wheelset.system import files
from wheelset.system.errors import BuildError, UsageError

COMMIT, HASH = "a" * 40, "b" * 64
STRICT = 'gpu = ["cuda"]\nrequire-hardware = ["cuda"]'
SDE = 'catalogue.targets.sde = { emulator = ["sde64", "-skx", "--"], level = "x86-64-v4" }'


def make(directory, config, platforms, **scope):
    loaded = project.load(projects.make(directory, config=config))
    scope = Scope(**{"use": "workflow", **scope})
    return plan.make(loaded, "linux-x86_64", platforms, "cibuildwheel", scope)


HARDWARE, SOFTWARE, NOT_RUN = "ran on hardware", "ran in software", "not run"
GGML = 'preset = "ggml"\n'
EVERYWHERE = list(catalogue.builtin().platforms)


@pytest.mark.parametrize(
    ("config", "platform", "variant", "evidence"),
    [
        ("", "linux-x86_64", "x86-64-v3", HARDWARE),
        ("", "linux-x86_64", "x86-64-v4", None),
        ('baseline = "v2+aes"', "linux-x86_64", "x86-64-v3+aes", HARDWARE),
        (SDE, "linux-x86_64", "x86-64-v4", SOFTWARE),
        ('allow-untested = ["linux-x86_64/v4"]', "linux-x86_64", "x86-64-v4", NOT_RUN),
        ('allow-untested = ["linux-x86_64/v4"]', "windows-x86_64", "x86-64-v4", None),
        ('targets = ["qemu:Nehalem"]', "linux-x86_64", "x86-64-v3", None),
        ('skip-targets = ["native", "qemu:Haswell"]', "linux-x86_64", "x86-64-v3", None),
        ("", "linux-aarch64", "armv8.6-i8mm", SOFTWARE),
        ("", "macos-aarch64", "armv8.6-i8mm", None),
        ("", "windows-aarch64", "armv8.2-dotprod", None),
        (GGML, "windows-aarch64", "armv8.2-dotprod", HARDWARE),
        ('gpu = ["vulkan"]', "linux-x86_64", "vulkan", SOFTWARE),
        ('gpu = ["vulkan"]', "windows-x86_64", "vulkan", SOFTWARE),
        ('gpu = ["vulkan"]', "windows-aarch64", "vulkan", None),
        ('gpu = ["cuda"]', "linux-x86_64", "cuda", NOT_RUN),
        ('gpu = ["cuda"]\nci.gpu-runners.cuda = "a"', "linux-x86_64", "cuda", HARDWARE),
        (f'{STRICT}\nci.gpu-runners.cuda = "a"', "windows-x86_64", "cuda", None),
        (
            f'{STRICT}\nci.gpu-runners."Windows-x86_64/cuda" = "a"',
            "windows-x86_64",
            "cuda",
            HARDWARE,
        ),
        (GGML, "macos-aarch64", "metal", SOFTWARE),
        (GGML, "macos-x86_64", "metal", NOT_RUN),
    ],
)
def test_what_ships_and_on_what_evidence(tmp_path, config, platform, variant, evidence):
    made = make(tmp_path, config, EVERYWHERE)
    assert made.evidence[platform].get(variant) == evidence
    assert (variant in made.platforms[platform].left_out) == (evidence is None)


def test_the_readmes_config_ships_each_backend_and_counts_its_projects(tmp_path):
    made = make(tmp_path, GGML + 'gpu = ["cuda", "vulkan", "metal"]', EVERYWHERE)
    groups = {n: {b.group for b in each.backends.values()} for n, each in made.platforms.items()}
    assert groups["linux-x86_64"] == groups["windows-x86_64"] == {"cuda", "vulkan"}
    assert groups["macos-aarch64"] == {"metal"}
    lines = [" ".join(line.split()) for line in overview.lines(project.load(tmp_path), made)]
    assert lines[:4] == [
        "platform ships evidence",
        "linux-x86_64 4 levels up to x86-64-v3 ran on hardware",
        "cuda (3 wheels) not run",
        "vulkan ran in software",
    ]
    assert "first tag: 6 (sample-cuda-" in lines[-2] and "takes 2 days" in lines[-1]


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ('cpu = ["v4"]', "names x86-64-v4, which would ship nowhere:\n.*accept-sde-licence"),
        ('gpu = ["metal"]', "names metal, which would ship nowhere"),
        (STRICT, "`ci.gpu-runners` has no runner"),
        ('gpu = ["cuda"]\nci.gpu-runners.cuda-sm90 = "a"', "'cuda-sm90' .* it has cuda"),
    ],
)
def test_the_plan_stops_where_a_named_variant_would_not_ship(tmp_path, config, message):
    with pytest.raises(UsageError, match=message):
        make(tmp_path, config, ["linux-x86_64"])


def test_sde_adds_the_levels_above_avx2_on_linux_and_windows(tmp_path):
    made = make(tmp_path, GGML, EVERYWHERE, has_sde=True)
    emulated = {
        platform: [name for name, each in own.items() if each == SOFTWARE and "x86" in name]
        for platform, own in made.evidence.items()
    }
    levels = ["x86-64-v3-vnni", "x86-64-v4", "x86-64-v4-bf16"]
    assert {platform: names for platform, names in emulated.items() if names} == {
        "linux-x86_64": [*levels, "x86-64-v4-amx"],
        "windows-x86_64": levels,
    }


@pytest.mark.parametrize(("provider", "is_from_git"), [("regex", False), ("setuptools_scm", True)])
def test_only_a_version_from_git_needs_the_history(tmp_path, provider, is_from_git):
    setting = (
        f'tool.scikit-build.metadata.version.provider = "scikit_build_core.metadata.{provider}"'
    )
    (tmp_path / "pyproject.toml").write_text(f'project.dynamic = ["version"]\n{setting}')
    assert project.load(tmp_path).has_dynamic_version == is_from_git


def test_a_backend_that_nothing_runs_needs_a_check(tmp_path):
    loaded = project.load(projects.make(tmp_path, config='gpu = ["cuda"]'), {"check": None})
    with pytest.raises(UsageError, match="without a `check`"):
        plan.make(loaded, "linux-x86_64", (), "cibuildwheel", Scope(use="workflow"))


def test_each_wheel_and_platform_can_have_its_own_gpu_runner(tmp_path):
    runners = 'ci.gpu-runners = { cuda-sm75 = "t4", "windows-x86_64/vulkan" = "pc" }'
    made = make(tmp_path, f'{GGML}gpu = ["cuda", "vulkan"]\n{runners}', EVERYWHERE)
    divided = jobs.divide(project.load(tmp_path), made)
    assert {n: (j.runner, j.needs) for n, j in divided.items() if j.stage == "gpu"} == {
        "gpu-cuda-sm75": ("t4", ["merge-linux-x86_64"]),
        "gpu-windows-x86_64-vulkan": ("pc", ["merge-windows-x86_64"]),
    }
    on_cuda = [e for n, e in made.evidence["linux-x86_64"].items() if n.startswith("cuda")]
    assert on_cuda == [HARDWARE, NOT_RUN, NOT_RUN]


@pytest.mark.parametrize(("cpu", "is_built"), [("default", False), ("v4", True)])
def test_a_laptop_leaves_out_only_default_levels_that_nothing_runs(tmp_path, cpu, is_built):
    made = make(tmp_path, f'cpu = ["{cpu}"]', ["linux-x86_64"], use="release", runs=("x86-64-v2",))
    assert ("x86-64-v4" in made.platforms["linux-x86_64"].variants) == is_built


@pytest.mark.parametrize("config", ['drop-gpu = ["metal"]', "defines.GGML_METAL = false"])
def test_the_ordinary_builds_backend_is_lost_only_if_the_config_says_so(tmp_path, config):
    def cross_build(config):
        loaded = project.load(projects.make(tmp_path, config=GGML + config))
        return plan.make(loaded, "linux-x86_64", ["macos-aarch64"], "host")

    with pytest.raises(UsageError, match=r'has metal, .* set `drop-gpu = \["metal"\]`'):
        cross_build("")
    assert not cross_build(config).backends


@pytest.mark.parametrize(
    ("api", "ordinary"), [("py3", []), ("cp310", ["cp39"]), ("cp312", ["cp39", "cp310"])]
)
def test_a_wheel_for_several_pythons_needs_no_ordinary_build_beside_it(tmp_path, api, ordinary):
    selected = tuple(f"cp3{minor}-win_arm64" for minor in range(9, 14))
    config = f'{GGML}[tool.scikit-build]\nwheel.py-api = "{api}"'
    made = make(tmp_path, config, ["windows-aarch64"], identifiers=selected)
    assert [i.split("-")[0] for o in made.ordinary.values() for i in o.identifiers] == ordinary
    for each in made.ordinary.values():
        assert each.options.environment == {"CMAKE_GENERATOR_TOOLSET": "ClangCL"}


def test_sde_is_taken_only_with_its_checksum(tmp_path, monkeypatch):
    (tmp_path / "kit").mkdir()
    (tmp_path / "kit/sde64").touch(0o755)
    archive = Path(shutil.make_archive(tmp_path / "kit", "xztar", tmp_path, "kit"))
    monkeypatch.setenv("PATH", str(tmp_path / "nothing"))
    monkeypatch.setattr(sde, "URL", f"{tmp_path.as_uri()}/{{}}.tar.xz")
    monkeypatch.setitem(sde.KITS, "linux", ("kit", HASH))
    with pytest.raises(BuildError, match="checksum"):
        sde.put_on_path("linux", tmp_path / "sde")
    monkeypatch.setitem(sde.KITS, "linux", ("kit", files.sha256(archive)))
    sde.put_on_path("linux", tmp_path / "sde")
    assert os.get_exec_path()[-1] == str(tmp_path / "sde/kit")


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
