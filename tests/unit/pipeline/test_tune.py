"""What `tune` and the report make of some times, and how `tune` edits the config."""

import tomllib

import pytest
from msgspec.structs import replace

from support.user import REPOSITORY
from wheelset.formats import release_json
from wheelset.formats.results.build import WheelFamily
from wheelset.formats.results.verify import ORDINARY, Cell
from wheelset.pipeline.tune import config, output
from wheelset.pipeline.tune.result import Tuning
from wheelset.planning import project as projects
from wheelset.planning import variants
from wheelset.steps.gate import report

V1, V3, V4 = "x86-64", "x86-64-v3", "x86-64-v4"
NOISY = [3, 10, 27]


def load(directory, text=""):
    (directory / "pyproject.toml").write_bytes(text.encode())
    return projects.load(directory)


def samples(seconds):
    return {name: {"a": s if isinstance(s, list) else [s] * 3} for name, s in seconds.items()}


def tuned(directory, seconds, unshippable=()):
    return Tuning(
        project=load(directory),
        levels=[name for name in seconds if name != ORDINARY],
        family=WheelFamily("a", "a.whl", {}, [], {}, ordinary_size=1),
        by_tests=False,
        samples=samples(seconds),
        untimed={},
        unshippable=dict.fromkeys(unshippable, "no runner"),
        peers={},
        size_before=1,
    )


@pytest.mark.parametrize(
    ("seconds", "kept", "said"),
    [
        ({ORDINARY: 8, V1: 8, V3: 4}, [V1, V3], "worth shipping: x86-64-v3 runs at 2.00x of the o"),
        ({ORDINARY: 8, V1: 8, V3: 8}, [V1], "not worth adopting"),
        ({ORDINARY: 8, V1: 8}, [V1], "not worth adopting"),
        ({ORDINARY: 4, V1: 8, V3: 4}, [V1, V3], "1.00x of the ordinary wheel, which is no gain"),
        ({ORDINARY: 4, V1: 8, V3: 5}, [V1, V3], "x86-64-v3 is slower than the ordinary wheel: 0.8"),
        ({ORDINARY: 94, V1: 100, V3: 97}, [V1, V3], "and as fast as the ordinary wheel"),
        ({ORDINARY: 9, V1: 9, V3: NOISY}, [V1, V3], "This machine is too noisy to tell"),
        ({V1: 8, V3: 4}, [V1, V3], "runs at 2.00x of x86-64."),
    ],
)
def test_the_verdict_is_against_the_ordinary_wheel(tmp_path, seconds, kept, said):
    tuning = tuned(tmp_path, seconds)
    assert tuning.kept == kept
    assert said in " ".join(output.text(tuning).split())


def test_a_level_that_would_not_ship_is_dropped_and_pointed_out(tmp_path):
    tuning = tuned(tmp_path, {V1: 8, V3: 6, V4: 3}, [V4])
    assert tuning.kept == [V1, V3]
    assert "x86-64-v4 runs at 2.00x of x86-64-v3, but would not ship" in output.text(tuning)


@pytest.mark.parametrize(
    ("seconds", "said", "unsaid"),
    [
        ({ORDINARY: 6, V1: 6, V3: 3}, "runs at 2.00x of the ordinary wheel's speed", "Nothing was"),
        ({ORDINARY: 3, V1: 6, V3: 3}, "x86-64 is slower than the ordinary wheel: 0.50x", "2.00x"),
        ({ORDINARY: 3, V1: 6, V3: 4}, "looks for a level that closes the gap", "too noisy"),
        ({ORDINARY: 9, V1: 9, V3: [3, 8, 27]}, "too noisy to tell", "no gain"),
        ({ORDINARY: 9, V1: 9, V3: NOISY}, "too noisy to tell", "no gain"),
        ({V1: 6, V3: 3}, "Nothing was compared with the ordinary wheel: it needs Arm", "gives the"),
    ],
)
def test_every_form_of_the_report_opens_with_the_verdict_and_the_gain(seconds, said, unsaid):
    release = release_json.read(REPOSITORY / "tests/stored/format-1")
    cells = [
        Cell(name, "native", "passed", "check", timings={"a": 1}, samples=each, tests="2 passed")
        for name, each in samples(seconds).items()
    ]
    cells += [] if ORDINARY in seconds else [Cell(ORDINARY, "native", "untested", "it needs Arm")]
    emulated = [replace(c, title="Old CPU") for c in release.families[0].cells if not c.timings]
    family = replace(release.families[0], cells=[*cells, *emulated])
    for form in (report.text, report.markdown, report.html):
        text = form(replace(release, families=[family])).replace("&#39;", "'")
        assert text.index("the gate") < text.index(said) < text.index("Old CPU")
        assert "2 passed" in text and unsaid not in text


def test_only_the_best_level_must_match_an_ordinary_wheel_for_this_cpu_alone():
    release = release_json.read(REPOSITORY / "tests/stored/format-1")
    (family,) = release.families
    cells = [
        Cell(name, "native", "passed", "check", timings={"a": 1}, samples=each)
        for name, each in samples({ORDINARY: 3, V1: 6, V3: 4}).items()
    ]
    family = replace(family, cells=cells, wheels=replace(family.wheels, ordinary_is_native=True))
    text = " ".join(report.text(replace(release, families=[family])).split())
    assert f"{V3} is slower" in text and f"{V1} is slower" not in text


def test_an_added_feature_reaches_ggml_by_its_switch_or_else_by_its_flag(tmp_path):
    level = "x86-64-v4+avx512fp16+avx512vnni"
    config = f'[project]\nname = "p"\n[tool.wheelset]\npreset = "ggml"\ncpu = ["{level}"]'
    project = load(tmp_path, config)
    options = variants._from_preset(project, "gnu", project.catalogue.level_name(level), None)
    assert options.flags == ("-march=x86-64", "-mavx512fp16")
    assert options.defines["GGML_AVX512_VNNI"]


def test_comments_in_the_list_stay_with_their_levels(tmp_path):
    before = """\
# mixed line endings\r
[tool.wheelset]
cpu = [
    "v2",  # for "old" laptops
    'avx', "v3",  # most users
    # Graviton 3
    "armv8.2-sve",
    # the end
]  # after
"""
    project = load(tmp_path, before)
    config.write(project, config.cpu(project, [V1, V3]))
    assert (tmp_path / "pyproject.toml").read_bytes().decode() == before.partition("cpu")[0] + (
        """\
cpu = [
    "x86-64",
    "x86-64-v3",  # most users
    # Graviton 3
    "armv8.2-sve",
    # "x86-64-v2",  # for "old" laptops
    # the end
]  # after
"""
    )


@pytest.mark.parametrize(
    "before",
    [
        "",
        "[tool.wheelset]\r\nsdist = false\r\n[tool.wheelset.ci]\r\n",
        "tool.wheelset.cpu = ['default', # all\n]",
        "[tool]\nwheelset = { cpu = [ # why\n'v2'] }",
        "[tool.wheelset]\ncpu = [\r\n'v2', # a\r\n]\r\n[tool.other]\n[tool.wheelset.ci]\n",
    ],
)
def test_cpu_is_set_however_the_table_is_written(tmp_path, before):
    config.write(load(tmp_path, before), [V1, V3])
    after = (tmp_path / "pyproject.toml").read_bytes().decode()
    assert tomllib.loads(after)["tool"]["wheelset"]["cpu"] == [V1, V3]
    assert after.count("#") >= before.count("#")
