"""How a configured backend becomes wheels, builds and a choice among them."""

import ast

import msgspec
import pytest

from wheelset.formats import manifest
from wheelset.planning import plan, project
from wheelset.shipped.loader.gpu import rules
from wheelset.system import resources
from wheelset.system.errors import UsageError


def planned(tmp_path, config, platform="linux-x86_64"):
    (tmp_path / "pyproject.toml").write_text(f"[tool.wheelset]\n{config}")
    return plan.make(project.load(tmp_path), platform).platforms[platform]


GGML = 'preset = "ggml"\ngpu = ["cuda", "cuda-12"]\n'


@pytest.mark.parametrize(
    ("more", "usable"),
    [("", [8, 32, 64]), ("backends.vulkan.requires.subgroup-sizes = []", [4, 8, 16, 32, 64, 128])],
)
def test_ggml_keeps_off_the_subgroup_sizes_that_it_gets_wrong(tmp_path, more, usable):
    backend = planned(tmp_path, f'preset = "ggml"\ngpu = ["vulkan"]\n{more}').backends["vulkan"]
    requires = msgspec.to_builtins(backend.requires)
    devices = {size: {"api": "1.3", "subgroup_sizes": [size]} for size in (4, 8, 16, 32, 64, 128)}
    assert [n for n, each in devices.items() if not any(rules.shortfalls(requires, each))] == usable


def test_ggml_is_split_as_far_as_the_limit_demands(tmp_path):
    assert list(planned(tmp_path, GGML).backends) == [
        "cuda-sm75",
        "cuda-sm90",
        "cuda-sm120a",
        "cuda-12-sm60",
        "cuda-12-sm75",
    ]
    assert list(planned(tmp_path, f"{GGML}size-limit = 300").backends) == ["cuda", "cuda-12"]
    alone = planned(tmp_path, f'{GGML}backends.cuda.requires.architectures = ["sm_90"]')
    assert alone.variants["cuda"].options.environment["CUDAARCHS"] == "90-real"
    with pytest.raises(UsageError, match="no split can fit"):
        planned(tmp_path, f"{GGML}size-limit = 10")


@pytest.mark.parametrize(
    ("cards", "driver", "wheel"),
    [
        ([61], "13.0", "cuda-12-sm60"),
        ([86], "12.4", "cuda-12-sm75"),
        ([86], "12.2", None),
        ([89], "13.0", "cuda-sm75"),
        ([87], "13.0", "cuda-sm75"),
        ([90], "13.0", "cuda-sm90"),
        ([110], "13.0", "cuda-sm90"),
        ([120], "13.0", "cuda-sm120a"),
        ([90, 120], "13.0", "cuda-sm90"),
        ([75, 120], "13.0", "cuda-sm75"),
    ],
)
def test_each_machine_gets_the_wheel_that_serves_its_cards_best(tmp_path, cards, driver, wheel):
    backends = planned(tmp_path, GGML).backends
    offered = [
        {"name": n, "requires": msgspec.to_builtins(b.requires)} for n, b in backends.items()
    ]
    devices = [
        {
            "index": i,
            "name": "card",
            "kind": "discrete",
            "architecture": f"sm_{card}",
            "driver": driver,
        }
        for i, card in enumerate(cards)
    ]
    usable, _ = rules.rank(offered, {"cuda": {"devices": devices}})
    assert next(iter(usable), None) == wheel


def test_rocm_gets_its_targets_as_cmake_variables(tmp_path):
    config = 'gpu = ["rocm"]\nbackends.rocm.requires.architectures = ["gfx90a", "gfx1100"]'
    defines = planned(tmp_path, config).variants["rocm"].options.defines
    assert defines == dict.fromkeys(("GPU_TARGETS", "CMAKE_HIP_ARCHITECTURES"), "gfx90a;gfx1100")


def test_an_empty_list_clears_a_default(tmp_path):
    config = 'gpu = ["cuda"]\nbackends.cuda.requires.architectures = []'
    assert planned(tmp_path, config).backends["cuda"].requires.architectures == ()


def test_apple_silicon_keeps_the_features_of_an_ordinary_build(tmp_path):
    mac = planned(tmp_path, "", "macos-aarch64")
    assert list(mac.variants) == ["armv8", "armv8.6-i8mm"]
    assert mac.variants["armv8"].options.flags == ()
    assert "+aes+sha2+sha3+fp16+fp16fml" in mac.variants["armv8.6-i8mm"].options.flags[0]


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ('backends.sycl = { systems = ["linux"], install = "auto" }', "name must be one of"),
        ('presets.mine.switches.FAST = "avx-2"', "Did you mean 'avx2'"),
        ("features.x86_64.mine = {}", "nothing says how the loader detects it"),
    ],
)
def test_a_catalogue_entry_that_cannot_work_is_refused(tmp_path, entry, words):
    with pytest.raises(UsageError, match=words):
        planned(tmp_path, f"catalogue.{entry}")


def test_the_loaders_types_name_the_manifests_fields():
    for node in ast.parse((resources.LOADER / "types.pyi").read_text()).body:
        if isinstance(node, ast.ClassDef):
            fields = {each.target.id for each in node.body}
            assert fields == set(getattr(manifest, node.name).__struct_encode_fields__), node.name
