"""`wheelset tune`. The sample waits where it is to be slow, so no result depends on the machine."""

import codecs
import json
import tomllib

import pytest

from support import index, projects, user
from support.user import needs_linux
from wheelset.formats import release_json
from wheelset.shipped.loader import cpu

pytestmark = [
    needs_linux,
    pytest.mark.skipif(cpu.architecture() != "x86_64", reason="the sample's levels are x86's"),
]

# The bit is one that CPUID reserves.
CONFIG = """\
targets = ["native"]
cpu = ["x86-64-v2", "x86-64-v2-avx", "x86-64-v3", "rare", "armv8.2-sve"]  # the levels

[tool.wheelset.catalogue.features.x86_64]
reserved = { cpuid = [1, 0, "ecx", 16] }

[tool.wheelset.catalogue.levels.rare]
arch = "x86_64"
base = "x86-64-v3"
features = ["reserved"]
flags.gnu = ["-march=x86-64-v4"]
"""
BENCHMARK = f"""{projects.CHECK}
import time

def benchmark():
    seconds = {{"x86-64": 0.06, "x86-64-v2": 0.08, "x86-64-v2-avx": 0.02}}.get(sample.level(), 0.04)
    return {{"nap": lambda: time.sleep(seconds)}}
"""


def tune(project, *arguments, **options):
    return user.wheelset("tune", project, "--rounds=3", *arguments, **options)


def test_it_keeps_what_pays_and_what_it_cannot_time(tmp_path):
    project = projects.make(tmp_path / "new", config=CONFIG, files={"check.py": BENCHMARK})
    path = project / "pyproject.toml"
    before = codecs.BOM_UTF8 + path.read_bytes().replace(b"\n", b"\r\n")
    path.write_bytes(before)
    old = user.core_wheel(user.merge(projects.make(tmp_path / "old", config='cpu = ["x86-64"]')))
    (tmp_path / "index/sample").mkdir(parents=True)
    (tmp_path / "index/sample" / old.name).write_bytes(old.read_bytes())

    with index.serve_directory(tmp_path / "index") as url:
        said = tune(
            project, "--write", env={"PIP_INDEX_URL": url, "PIP_EXTRA_INDEX_URL": ""}
        ).stdout
    assert said.startswith("Variants are worth shipping: x86-64-v2-avx runs at ")
    assert " of the ordinary wheel.\n" in said
    assert "Kept because this machine cannot time them: rare." in said
    assert f"Against {old.name}: " in said and "of its speed" in said
    kept = b'["x86-64", "x86-64-v2-avx", "rare", "armv8.2-sve"]'
    tried = b'["x86-64-v2", "x86-64-v2-avx", "x86-64-v3", "rare", "armv8.2-sve"]'
    assert path.read_bytes() == before.replace(tried, kept)


def test_it_falls_back_on_the_tests_and_says_when_nothing_pays(tmp_path):
    test = "import sample, time; time.sleep(0 if sample.level() == 'x86-64' else 0.5)"
    config = 'cpu = ["x86-64-v2"]\ntest = "python {project}/slow.py"'
    project = projects.make(tmp_path, config=config, files={"slow.py": test})
    said = tune(project, "--no-compare").stdout
    assert said.startswith("Variants are not worth adopting")
    assert said.endswith('`--write` would set: cpu = ["x86-64"]\n')
    config = tomllib.loads((project / "pyproject.toml").read_text())["tool"]["wheelset"]
    assert config["cpu"] == ["x86-64-v2"]


def test_a_level_that_the_workflow_would_not_ship_does_not_displace_one_that_it_would(tmp_path):
    """The workflow's only target is its runner, which need not have ADX."""
    config = 'targets = ["native"]\nci.builder = "host"\ncpu = ["v2", "avx"]'
    check = BENCHMARK.replace('0.08, "x86-64-v2-avx": 0.02', "0.04").replace("), 0.04)", "), 0.01)")
    project = projects.make(tmp_path, config=config, files={"check.py": check})
    user.wheelset("ci", project)
    tried = ["--cpu=v2", "--cpu=v3+adx", "--no-compare"]
    found = json.loads(tune(project, *tried, "--write", "--json").stdout)
    assert found["cpu"] == ["x86-64", "x86-64-v2"]
    assert "allow-untested" in found["levels"]["x86-64-v3+adx"]["reason"]
    assert found["levels"]["x86-64-v3+adx"]["against_ordinary"]["value"] > 2
    user.wheelset("ci", "--check", project)


@pytest.mark.slow
def test_it_names_the_feature_that_closes_the_gap_to_a_native_build(tmp_path):
    plant = """\
#include <unistd.h>
#ifdef __AES__
    __asm__ volatile("aesenc %%xmm1, %%xmm1" ::: "xmm1");
#else
    usleep(30000);
#endif
#ifdef __PCLMUL__
    __asm__ volatile("pclmulqdq $0, %%xmm1, %%xmm1" ::: "xmm1");
#endif
    usleep(20000);
    return 0;""".replace("#include <unistd.h>", "int usleep(unsigned);")
    check = f"{projects.CHECK}\ndef benchmark():\n    return {{'a': lambda: sample.total(1)}}\n"
    project = projects.make(
        tmp_path,
        config='targets = ["native"]\ncpu = ["v3"]',
        plant=plant,
        commands=[projects.STYLES["extension"][0][0].replace("-shared", "-shared -march=native")],
        files={"check.py": check},
    )
    said = tune(project, "--no-compare").stdout
    assert "+aes closes the gap." in said
    assert "x86-64 is slower than the ordinary wheel: 0.4" in said
    assert '+aes"' in said.splitlines()[-1]


@pytest.mark.slow
def test_a_wheel_whose_check_gives_other_results_is_named(tmp_path):
    old = projects.make(tmp_path / "old", config='cpu = ["x86-64"]', plant="sum = 1e7;")
    config = 'cpu = ["x86-64-v2-avx"]'
    project = projects.make(tmp_path / "new", config=config, files={"check.py": BENCHMARK})
    said = tune(project, "--against", user.core_wheel(user.merge(old))).stdout
    assert "check() gives other results than the published wheel: 'total'" in said
    assert "other results than the ordinary" not in said


def test_a_strangers_wheel_of_the_same_name_is_not_run(tmp_path):
    from wheelset.formats import wheels
    from wheelset.pipeline.tune import published

    def wheel(directory, author):
        directory.mkdir(parents=True)
        info = {
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "METADATA": f"Metadata-Version: 2.1\nName: sample\nVersion: 1.0\nAuthor: {author}\n",
        }
        path = directory / "sample-1.0-py3-none-any.whl"
        wheels.pack(path, {f"sample-1.0.dist-info/{k}": v.encode() for k, v in info.items()})
        return path

    wheel(tmp_path / "index/sample", "them")
    with index.serve_directory(tmp_path / "index") as url, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PIP_INDEX_URL", url)
        patch.setenv("PIP_EXTRA_INDEX_URL", "")
        found = published.find(True, wheel(tmp_path / "ours", "us"), tmp_path / "scratch")
    assert "shares no author" in found


def test_with_nothing_to_time_it_builds_nothing(tmp_path):
    assert "nothing to time" in tune(projects.make(tmp_path), code=2).stderr
    assert not (tmp_path / ".nox").exists()


@pytest.mark.slow
def test_min_speedup_and_the_report_use_the_same_rounds(tmp_path):
    config = 'targets = ["native"]\ncpu = ["x86-64-v2-avx"]\nmin-speedup = {}'
    project = projects.make(tmp_path, config=config.format(1.2), files={"check.py": BENCHMARK})
    said = user.release(project).stdout
    assert said.startswith("sample 1.0 passed the gate and can be published.")
    assert "Speed: x86-64-v2-avx runs at " in said and "of the ordinary wheel's speed" in said
    assert "times the ordinary wheel" in said and "gives the ordinary wheel's results" in said
    (family,) = release_json.read(project / "dist").families
    assert len(family.samples["x86-64"]["nap"]) >= 7

    projects.make(tmp_path, config=config.format(20), files={"check.py": BENCHMARK})
    assert "but `min-speedup` is 20" in user.release(project, code=1).stderr
