"""Planning for `build-against` and `gpu-only`, and the architectures that builds are given."""

from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.requirements import Requirement

from wheelset.ci import jobs
from wheelset.planning import plan, project
from wheelset.planning.catalogue.dependencies import Dependency
from wheelset.shipped.builder import nvcc
from wheelset.steps.merge import requirements
from wheelset.system.errors import BuildError, UsageError

TORCH = 'preset = "torch"\nbuild-against.versions = ["2.13", "2.14"]\n'
CUDA_ONLY = TORCH + 'gpu = ["cuda"]\ngpu-only = true\n'
SELECTED = ("manylinux_x86_64", "manylinux_s390x", "musllinux_x86_64", "win_amd64", "macosx_arm64")


def loaded(tmp_path, config):
    (tmp_path / "pyproject.toml").write_text(f"[tool.wheelset]\n{config}")
    return project.load(tmp_path)


def workflow(own):
    scope = plan.Scope(use="workflow", identifiers=tuple(f"cp312-{tag}" for tag in SELECTED))
    return plan.make(own, "linux-x86_64", list(own.catalogue.platforms), "cibuildwheel", scope)


@given(st.sets(st.integers(0, 12), min_size=1), st.sampled_from(["", "2.", "1.4."]))
def test_the_metadata_admits_just_the_listed_versions(numbers, stem):
    dependency = Dependency(name="d", versions=tuple(f"{stem}{n}" for n in numbers))
    specifier = Requirement(dependency.requirement).specifier
    for end in ("", ".3", ".0+cu130"):
        assert {n for n in range(15) if f"{stem}{n}{end}" in specifier} == numbers


def test_a_cuda_extension_is_built_for_each_version_where_torch_has_cuda(tmp_path):
    own = loaded(tmp_path, CUDA_ONLY + 'ci.gpu-runners.cuda = "h100"')
    made = workflow(own)
    assert list(made.platforms) == ["linux-x86_64"] and not made.ordinary
    assert "PyPI's torch for windows-x86_64 has no cuda" in made.left_out["windows-x86_64"]
    assert "there is no cuda on macos" in made.left_out["macos-aarch64"]
    assert "ordinary wheel cannot serve" in made.left_out["cp312-manylinux_s390x"]
    variants = made.platforms["linux-x86_64"].variants
    assert {name: each.version for name, each in variants.items() if each.backend} == {
        "cuda": "2.14",
        "cuda-torch2.13": "2.13",
    }
    divided = jobs.divide(own, made)
    built = [step.variant for step in divided["build-linux-x86_64-cuda"].steps]
    assert built == ["cuda", "cuda-torch2.13"] and "build-linux-x86_64-cpu" not in divided
    assert "gpu-cuda" in divided["gate"].needs


def test_a_pull_request_leaves_the_choice_of_its_python_to_the_build(tmp_path):
    """torch has no wheel for the oldest Python, so a plan for that alone would build nothing."""
    selected = ("cp39-manylinux_x86_64", "cp312-manylinux_x86_64")
    scope = plan.Scope(use="workflow", identifiers=selected, pythons=("oldest",))
    made = plan.make(loaded(tmp_path, TORCH), "linux-x86_64", (), "cibuildwheel", scope)
    assert made.platforms["linux-x86_64"].identifiers == selected


def test_a_backend_is_compared_with_the_cpu_build_for_its_own_version(tmp_path):
    steps = plan.make(loaded(tmp_path, TORCH + 'gpu = ["cuda"]'), "linux-x86_64").steps
    needs = steps["build-linux-x86_64-cuda-torch2.13"].needs
    assert needs[-1] == "build-linux-x86_64-x86-64-torch2.13"


def build(backend, version, *lines):
    return SimpleNamespace(
        variant=SimpleNamespace(backend=backend, version=version), requirements=list(lines)
    )


def test_each_wheel_requires_what_its_builds_declare():
    torch = Dependency(name="torch", versions=("2.13", "2.14"))
    builds = [
        build(backend, version, "numpy", f"Torch=={version}.0", own)
        for backend, own in ((None, "cupy"), ("cuda", "cupy"), ("opencl", "pyopencl"))
        for version in torch.built_versions
    ]
    assert requirements.divide(builds, torch, gpu_only=True) == {
        None: ["numpy", "torch>=2.13,<2.15"],
        "cuda": ["cupy"],
        "opencl": ["pyopencl"],
    }
    with pytest.raises(BuildError, match="some versions of torch require triton"):
        requirements.divide([build(None, "2.14", "triton"), build(None, "2.13")], torch, False)


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ('preset = "torch"', "build-against: set `versions`"),
        ('build-against.versions = ["1"]', "build-against: set `name`"),
        (TORCH.replace("2.13", "1.13"), "may differ only in their last number"),
        (TORCH.replace("2.13", "two"), "matching regex"),
        ("gpu-only = true", "name the backends in `gpu`"),
        ('gpu-only = true\ngpu = ["metal"]', "no platform has a backend"),
        (CUDA_ONLY, "no CPU build to fall back on; add a runner"),
        ('backends.cuda.requires.architectures = ["any", "sm_90"]', "`any` must be the only"),
    ],
)
def test_mistakes_are_named(tmp_path, config, words):
    with pytest.raises(UsageError, match=words):
        own = loaded(tmp_path, config)
        plan.make(own, "linux-x86_64")
        workflow(own)


@pytest.mark.parametrize(
    ("listed", "for_torch", "overrides"),
    [
        ('["sm_80", "compute_80", "sm_120a"]', "8.0;8.0+PTX;12.0a", True),
        ('["any"]', "", True),
        (None, "7.5;8.0;9.0;9.0+PTX;10.0;12.0", False),
    ],
)
def test_architectures_reach_the_build(tmp_path, listed, for_torch, overrides):
    config = 'gpu = ["cuda"]\n' + (
        f"backends.cuda.requires.architectures = {listed}" * bool(listed)
    )
    platform = plan.make(loaded(tmp_path, config), "linux-x86_64").platforms["linux-x86_64"]
    assert platform.variants["cuda"].options.environment["TORCH_CUDA_ARCH_LIST"] == for_torch
    assert platform.backends["cuda"].overrides_architectures == overrides


@pytest.mark.parametrize(
    "own",
    [
        "",
        "-gencode arch=compute_75,code=sm_75 -gencode=arch=compute_80,code=sm_80",
        "--generate-code=arch=compute_75,code=[compute_75,sm_75]",
        "-arch=native",
        "--gpu-architecture compute_75 -code sm_75",
    ],
)
def test_hard_coded_architectures_give_way(own):
    assert nvcc.with_architectures(f"-c {own} k.cu".split(), ["sm_90a", "compute_90"]) == [
        *("-c", "k.cu"),
        "-gencode=arch=compute_90a,code=sm_90a",
        "-gencode=arch=compute_90,code=compute_90",
    ]
    lone = f"-cubin {own} k.cu".split()
    assert nvcc.with_architectures(lone, ["sm_90"]) == lone
