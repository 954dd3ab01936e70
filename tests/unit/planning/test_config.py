import json

import msgspec
import pytest

from wheelset.cli import main as cli
from wheelset.planning import catalogue, plan, project
from wheelset.system.errors import UsageError


def load(directory, table, header="[tool.wheelset]"):
    (directory / "pyproject.toml").write_text(f'[project]\nname = "demo"\n{header}\n{table}\n')
    return project.load(directory)


def variants(directory, table, platform="linux-x86_64", **options):
    return plan.make(load(directory, table), platform, **options).platforms[platform].variants


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('presett = "ggml"', "unknown key 'presett'. Did you mean 'preset'?"),
        ("test_requires = []", "Did you mean 'test-requires'?"),
        ('preset = "gglm"', "Did you mean 'ggml'?"),
        ('cpu = ["x86-64-3v"]', "unknown CPU level 'x86-64-3v'. Did you mean 'x86-64-v"),
        ('cpu = "x86-64-v3"', "tool.wheelset.cpu: Expected `array`, got `str`"),
        ('gpu = ["vulcan"]', "Did you mean 'vulkan'?"),
        ('builder = "cibuildwheels"', "Did you mean 'cibuildwheel'?"),
        ('check = "chekc.py"', "unknown file 'chekc.py'"),
        ("timeout = -1", "tool.wheelset.timeout: Expected `float` > 0"),
        ('exempt = [{file = "a.so"}]', "exempt[0]: the key 'reason' is missing"),
        ("backends.cuda.requires.memmory = 1", "backends.cuda.requires: unknown key 'memmory'"),
        ('backends.vulkan.requires.features = ["shaderInt9"]', "unknown feature 'shaderInt9'"),
        ("variants.avx2 = {}\nvariants.x86-64-v3 = {}", "two entries mean 'x86-64-v3'"),
        ('source-root = "src"', "must be the project or a directory above it"),
        ("cpu = [", "is not valid TOML"),
        ("cpu = " + "[" * 5000 + "]" * 5000, "pyproject.toml"),
        ('catalogue.levels."../x" = {arch = "x86_64", flags = {}}', "may hold only"),
        (
            'catalogue.levels.x = {arch = "x86_64", features = ["avx3"], flags = {}}',
            "unknown feature 'avx3'",
        ),
    ],
    ids=lambda value: value[:30],
)
def test_a_mistake_names_its_cause(tmp_path, table, message):
    with pytest.raises(UsageError) as caught:
        load(tmp_path, table)
    assert message in str(caught.value)


def test_all_mistakes_come_at_once_with_exit_code_2(tmp_path, capsys):
    (tmp_path / "pyproject.toml").write_text("[tool.wheelset]\ncpus = []\ngpus = []\n")
    assert cli.main(["plan", str(tmp_path)]) == 2
    error = capsys.readouterr().err
    assert "Did you mean 'cpu'" in error
    assert "Did you mean 'gpu'" in error


@pytest.mark.parametrize("header", ["[tool.wheelsets]", "[tools.wheelset]", "[wheelset]"])
def test_a_misspelt_table_is_not_taken_for_no_config(tmp_path, header):
    with pytest.raises(UsageError, match=r"Did you mean 'tool\.wheelset'"):
        load(tmp_path, "", header)


def test_files_and_names_as_people_write_them(tmp_path):
    clean = load(tmp_path, 'cpu = ["x86-64-v3", "x86-64-v4"]\ngpu = ["cuda"]').config
    typed = '\ufeff[tool.wheelset]\r\ncpu = ["X86_64_V3", "avx2", " AVX512"]\r\ngpu = ["CUDA"]\r\n'
    (tmp_path / "pyproject.toml").write_bytes(typed.encode())
    assert project.load(tmp_path).config == clean


def test_default_levels_and_the_baseline(tmp_path):
    assert list(variants(tmp_path, "")) == [
        *("x86-64", "x86-64-v2", "x86-64-v2-avx", "x86-64-v3", "x86-64-v4")
    ]
    assert list(variants(tmp_path, 'cpu = ["x86-64-v3"]')) == ["x86-64", "x86-64-v3"]
    assert list(variants(tmp_path, 'cpu = ["x86-64-v3"]', "linux-aarch64")) == [
        *("armv8", "armv8.2-dotprod", "armv8.6-i8mm")
    ]


def test_a_level_that_msvc_cannot_express_is_left_out_with_a_reason(tmp_path):
    made = plan.make(load(tmp_path, 'cpu = ["v3", "x86-64-v3-vnni"]'), "windows-x86_64")
    platform = made.platforms["windows-x86_64"]
    assert platform.variants["x86-64-v3"].options.flags == ("/arch:AVX2",)
    assert list(platform.left_out) == ["x86-64-v3-vnni"]


def test_the_ggml_preset_sets_every_switch_and_keeps_the_baseline_flags(tmp_path):
    found = variants(tmp_path, 'preset = "ggml"\ngpu = ["vulkan"]')
    on = {n: {k for k, v in each.options.defines.items() if v is True} for n, each in found.items()}
    assert on["x86-64"] == set()
    assert on["x86-64-v2-avx"] == {"GGML_SSE42", "GGML_AVX"}
    assert on["vulkan"] == {"GGML_VULKAN", "SD_VULKAN"}
    assert len({(each.options.flags, *each.options.defines) for each in found.values()}) == 1


def test_options_are_layered_and_custom_levels_are_ranked(tmp_path):
    found = variants(
        tmp_path,
        """
        cpu = ["v3", "v4", "v2-aes"]
        defines = { A = 1, B = 1 }
        variants.v3 = { defines = { B = 2 }, environment = { C = "3" }, flags = ["-O2"] }
        [tool.wheelset.catalogue.levels.v2-aes]
        arch = "x86_64"
        base = "x86-64-v2"
        features = ["aes"]
        flags.gnu = ["-march=x86-64-v2", "-maes"]
        """,
    )
    assert list(found) == ["x86-64", "v2-aes", "x86-64-v3", "x86-64-v4"]
    options = found["x86-64-v3"].options
    assert (options.defines, options.environment) == ({"A": 1, "B": 2}, {"C": "3"})
    assert options.flags == ("-march=x86-64-v3", "-ffp-contract=off", "-O2")
    assert "v2-aes" not in catalogue.builtin().levels


def test_a_backend_can_be_built_at_several_levels(tmp_path):
    found = variants(tmp_path, 'gpu = ["cuda", "metal"]\nbackends.cuda.cpu = ["x86-64", "v3"]')
    assert [name for name, each in found.items() if each.backend] == ["cuda", "cuda-x86-64-v3"]


def test_the_plan_is_json_and_each_step_follows_its_needs(tmp_path, capsys):
    platforms = msgspec.json.encode(list(catalogue.builtin().platforms)).decode()
    load(tmp_path, f'platforms = {platforms}\ngpu = ["vulkan"]')
    assert cli.main(["plan", str(tmp_path), "--json"]) == 0
    done = []
    for name, step in json.loads(capsys.readouterr().out)["steps"].items():
        assert set(step.get("needs", [])) <= set(done)
        done.append(name)
    assert done[-1] == "gate"
    assert sum(name.startswith("merge-") for name in done) == 8
