"""What a maintainer is told about unguarded instructions."""

import zipfile
from types import SimpleNamespace

import pytest

from wheelset.formats.results.audit import Finding, WheelAudit
from wheelset.planning import project
from wheelset.steps.audit.advice import Adviser

SOURCES = {
    "CMakeLists.txt": "# -mavx\nadd_compile_options(-O3 -march=x86-64)\nset(F -march=native)",
    "lib/meson.build": "args = ['-mavx', '-mfma', '-mbmi2', '-mtune=native', '-mno-avx2']",
    "README.md": "Build with -march=native.",
}


@pytest.fixture
def hints(tmp_path):
    def hints(features, flags, content=b"", config="", arch="x86_64"):
        for name, text in (SOURCES | {"pyproject.toml": f"[tool.wheelset]\n{config}"}).items():
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).write_text(text)
        with zipfile.ZipFile(tmp_path / "w.whl", "w") as wheel:
            wheel.writestr("m.so", content)
            wheel.writestr("w-1.dist-info/WHEEL", "")
        loaded, source = project.load(tmp_path), SimpleNamespace(root=tmp_path, paths=SOURCES)
        adviser = Adviser(
            loaded.catalogue, loaded.config, loaded.named_levels, loaded.baseline(arch), source
        )
        findings = [
            Finding(kind="instruction", file="m.so", message="", feature=each) for each in features
        ]
        audit = WheelAudit(wheel="w.whl", sha256="", findings=findings)
        return adviser.advised(audit, tmp_path / "w.whl", lambda file: (file, flags)).hints

    return hints


def test_only_flags_that_reached_the_file_are_named(hints):
    compiled = {"-mfma": ["src/a.c"], "-mavx": ["src/elsewhere.c"], "-mbmi2": ["src/a.c"]}
    found = hints(["avx"], compiled, b"\0crtstuff.c\0a.c\0")
    assert found[:2] == ["-mfma reached a.c", "lib/meson.build:1 sets -mfma"]
    assert hints(["avx"], {}, b"GNU C17 12.2.0 -mavx -O2")[0] == "lib/meson.build:1 sets -mavx"
    assert hints(["avx"], {})[0].startswith("No CPU flag of the build explains m.so")


@pytest.mark.parametrize(
    ("features", "flags", "config", "baseline"),
    [
        (["ssse3"], ["-msse4.1"], "", '"x86-64-v2"'),
        (["aes", "sse4.2"], ["-maes", "-msse4.2"], "", '"x86-64-v2+aes"'),
        (["pclmul"], ["-mpclmul"], 'baseline = "v2+aes"', '"x86-64-v2+aes+pclmul"'),
        (["avx"], ["-mavx2"], "", '"x86-64-v3"'),
        (["popcnt"], ["-C target-feature=+avx"], "", '"x86-64-v2-avx"'),
        (["avx"], ["-march=x86-64-v3"], 'baseline = "dotprod"', '["x86-64-v3", "armv8.2-dotprod"]'),
    ],
)
def test_the_two_lines_to_choose_from(hints, features, flags, config, baseline):
    found = hints(features, dict.fromkeys(flags, ("a.c",)), config=config)
    lines = [line.partition("  #")[0] for line in found[-2:]]
    assert lines == [f"baseline = {baseline}", f"override-flags = {flags}".replace("'", '"')]


def test_an_arm_feature_joins_the_baseline(hints):
    found = hints(["crc"], {"-march=armv8-a+crc": ["a.c"]}, arch="aarch64")
    assert found[-2].startswith('baseline = "armv8+crc"')


def test_named_levels_below_the_new_baseline_are_pointed_out(hints):
    found = hints(["avx"], {"-mavx": ["a.c"]}, config='cpu = ["x86-64", "v2", "v3"]')
    assert found[-2].endswith("take x86-64-v2 out of `cpu` too")
