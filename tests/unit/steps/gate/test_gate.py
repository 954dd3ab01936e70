"""The record, its reports, and joining results from another machine."""

from html.parser import HTMLParser

import msgspec
import pytest
from msgspec.structs import replace

from support.user import REPOSITORY
from wheelset.formats import release_json
from wheelset.formats.results.verify import Cell, Settings, Verified, WheelVerdict
from wheelset.pipeline import release
from wheelset.planning import catalogue, project
from wheelset.steps import gate
from wheelset.steps.gate import dist, joining, report, speed
from wheelset.system import files
from wheelset.system.errors import GateError, UsageError

STORED = REPOSITORY / "tests" / "stored"
HOSTILE = "<script>alert(1)</script> | [x](y) ![z](w)\n# @all"


@pytest.fixture
def released():
    """A real release of the reference package, on a machine without a GPU."""
    return release_json.read(STORED / "format-1")


def with_cells(whole, change):
    (family,) = whole.families
    return replace(whole, families=[replace(family, cells=list(map(change, family.cells)))])


def test_stored_files_open_whole(released):
    stored = msgspec.json.decode((STORED / "format-1/release.json").read_bytes())

    def is_kept(old, new):
        if isinstance(old, dict):
            return all(key in new and is_kept(value, new[key]) for key, value in old.items())
        if isinstance(old, list):
            return len(old) == len(new) and all(map(is_kept, old, new))
        return old == new

    assert is_kept(stored, msgspec.json.decode(files.to_json(released)))
    assert project.load(STORED / "format-1").config.gpu == ("cuda", "vulkan", "opencl")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"format": 2}', "upgrade wheelset"),
        ('{"format": "1"}', "`format` is '1', not the number 1"),
        ('{"format": 1', "damaged"),
        ('{"format": 1}', "damaged: Object missing"),
        pytest.param('{"format": ' + "[" * 200_000, "nested too deeply", id="nested"),
    ],
)
def test_a_newer_or_damaged_record_is_refused(tmp_path, text, message):
    (tmp_path / "release.json").write_text(text)
    with pytest.raises(UsageError, match=message):
        release_json.read(tmp_path)


def test_a_variant_that_ran_nowhere_is_marked_unless_the_config_names_it(released):
    assert not released.failures
    assert [line.split()[0] for line in released.untested] == ["cuda"]
    for form in (report.text, report.markdown, report.html):
        assert "not run" in form(released)
    assert not replace(released, allow_untested=["cuda"]).untested


def test_a_backend_that_falls_back_ships_unless_hardware_is_required(released):
    def falling_back(cell):
        return replace(cell, falls_back=True) if cell.variant == "cuda" else cell

    shipped = with_cells(released, falling_back)
    assert not shipped.blockers
    evidence = list(map(shipped.families[0].evidence, ("x86-64-v3", "vulkan", "cuda")))
    assert evidence == ["ran on hardware", "ran in software", "not run"]
    strict = ["cuda", "linux-x86_64/vulkan", "windows-x86_64/opencl"]
    blocked = replace(shipped, require_hardware=strict, allow_untested=["cuda"])
    assert [line.split()[0] for line in blocked.blockers] == ["cuda", "vulkan"]


def test_one_failed_cell_fails_the_release_and_its_reason_stays_text(released):
    def fail(cell):
        return replace(cell, status="failed", reason=HOSTILE) if "G4" in cell.target else cell

    failed = with_cells(released, fail)
    assert len(failed.failures) == 1
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.extend([tag, *dict(attributes)])
    parser.feed(report.html(failed))
    assert not {"script", "link", "img", "src", "href"} & set(tags)
    markdown = report.markdown(failed)
    assert r"\<script\>alert(1)\</script\> \| \[x\](y) \!\[z\](w) \# \@all" in markdown


def test_a_level_that_does_not_pay_is_pointed_out_or_refused(released):
    seconds = {"x86-64": (8, 8), "x86-64-v2": (8, 8), "x86-64-v2-avx": (4, 4), "x86-64-v3": (1, 6)}

    def time(cell):
        timed = seconds.get(cell.variant, ()) if cell.target == "native" else ()
        return replace(cell, timings=dict(zip("ab", timed, strict=False)), samples={})

    (family,) = with_cells(released, time).families
    assert list(speed.slow_levels(family, catalogue.builtin(), None)) == [
        "linux-x86_64: x86-64-v2 is not clearly faster than x86-64: 1.00x",
        "linux-x86_64: x86-64-v3 is slower than x86-64-v2-avx on b: 0.67x",
    ]
    refused = speed.slow_levels(family, catalogue.builtin(), 1.7)
    assert [line.split()[1] for line in refused] == ["x86-64-v2", "x86-64-v3"]


def without_emulator(whole, reason="qemu-x86_64 is not installed"):
    def skip(cell):
        return replace(cell, status="untested", reason=reason) if "qemu" in cell.target else cell

    return replace(with_cells(whole, skip), allow_untested=["cuda"])


def test_a_cpu_target_that_could_not_run_blocks_publishing(released):
    blocked = without_emulator(released)
    assert not blocked.failures
    (blocker,) = blocked.blockers
    assert "qemu:Opteron_G1 qemu:core2duo" in blocker and blocker.endswith("is not installed")
    for unfit in (blocked, replace(released, allow_untested=["cuda"], refusals=["too large"])):
        headline = report.text(unfit).splitlines()[-1]
        assert "cannot be published" in headline and "passed" not in headline
    assert not without_emulator(released, "numpy, a dependency, does not run on this CPU").blockers


@pytest.mark.parametrize(
    ("allowed", "is_enough"),
    [
        (["CUDA", "qemu:*"], True),
        (["Linux_x86_64/cuda", "linux-x86_64/qemu:*"], True),
        (["cuda", "linux-aarch64/qemu:*"], False),
        (["windows-x86_64/cuda", "qemu:*"], False),
        (["cuda", "qemu:Nehalem", "v3"], False),
    ],
)
def test_what_is_allowed_to_be_untested_has_a_platform(released, tmp_path, allowed, is_enough):
    (tmp_path / "pyproject.toml").write_text(f"[tool.wheelset]\nallow-untested = {allowed}")
    names = list(project.load(tmp_path).config.allow_untested)
    assert (not replace(without_emulator(released), allow_untested=names).blockers) == is_enough


@pytest.mark.parametrize(
    ("name", "meant"), [("linux-x68_64/cuda", "linux-x86_64"), ("cudda", "cuda")]
)
def test_a_misspelt_allowance_is_refused(tmp_path, name, meant):
    (tmp_path / "pyproject.toml").write_text(f"[tool.wheelset]\nallow-untested = ['{name}']")
    with pytest.raises(UsageError, match=f"Did you mean '{meant}'"):
        project.load(tmp_path)


def test_a_record_with_results_missing_fails(released):
    (family,) = released.families

    def failures(**changes):
        return "\n".join(replace(released, families=[replace(family, **changes)]).failures)

    assert "has no audit and no test result" in "\n".join(replace(released, families=[]).failures)
    assert "is not among the artifacts" in "\n".join(replace(released, artifacts=[]).failures)
    assert "opencl-0.1.0-cp311" in failures(audits=family.audits[:-1])
    assert "was not verified" in failures(cells=[])
    others = [cell for cell in family.cells if cell.variant != "opencl"]
    assert "the variant opencl" in failures(cells=others)
    renamed = [replace(c, target="none") if c.target == "cuda" else c for c in family.cells]
    assert "the target cuda was planned" in failures(cells=renamed, targets=["native", "cuda"])


OWN = Settings(check="abc", tolerance={"f16 *": 1e-5})


@pytest.fixture
def join(released, tmp_path):
    """Join a result for CUDA, saved as PowerShell would. `join.dist` is where the release is."""
    workspace = release.prepare(STORED / "format-1", tmp_path)
    (family,) = released.families
    whole = replace(released, families=[replace(family, settings=OWN)])
    files.write(workspace.dist / "release.json", files.to_json(whole))
    hashes = {each.path: each.sha256 for each in released.artifacts}

    def run(status, settings=OWN, wheel=family.wheels.core, sha256=None, name="results.json"):
        cells = [Cell("cuda", "cuda", status, "why")]
        verdict = WheelVerdict(wheel, {wheel: sha256 or hashes[wheel]}, cells, settings)
        (tmp_path / name).write_text(files.to_json(Verified([verdict])).decode(), "utf-16")
        gate.join(gate.Inputs.of(workspace), [tmp_path / name])
        return release_json.read(workspace.dist)

    run.dist = workspace.dist
    return run


def test_results_join_by_wheel_hash_and_only_once(join, released):
    with pytest.raises(GateError, match="that is not this release's"):
        join("passed", sha256="0" * 64)
    with pytest.raises(UsageError, match="not a core wheel"):
        join("passed", wheel=released.families[0].wheels.backends["cuda"])
    assert join("untested").blockers
    once = join("passed", replace(OWN, tolerance={"f16 *": 1e-6, "other": 0}))
    assert not once.failures + once.blockers
    assert join("passed") == join("passed", name="copy.json")


def test_no_joined_pass_erases_a_failure(join):
    for status in ("failed", "passed"):
        with pytest.raises(GateError, match=r"cuda on cuda \(results-\w+\): why"):
            join(status)
    last = release_json.read(join.dist)
    (family,) = last.families
    again = replace(last, families=[replace(family, joined={}, settings=Settings(check="new"))])
    assert joining.carry_over(last, again).failures == last.failures != []


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"check": None}, "no check file"),
        ({"check": "other"}, "another check file"),
        ({"tolerance": {"f16 *": 1e-3}}, "another tolerance for 'f16"),
        ({"tolerance": {"f16 *": 1e-5, "*": 1e-6}}, "another tolerance"),
        ({"skip_imports": ["p._b"]}, "the import of p._b skipped"),
    ],
)
def test_a_pass_of_a_weaker_test_does_not_count_but_its_failure_does(join, changes, words):
    with pytest.raises(GateError, match=words):
        join("passed", replace(OWN, **changes))
    assert release_json.read(join.dist).blockers
    with pytest.raises(GateError):
        join("failed", replace(OWN, **changes))
    assert release_json.read(join.dist).failures


def test_a_release_removes_only_its_own_pages_of_the_index(released, tmp_path):
    out = tmp_path / "dist"
    files.write(out / "release.json", files.to_json(released))
    for name in ("mine/index.html", "wheelset-kernels/index.html", "wheelset-kernels/notes.txt"):
        files.write(out / "simple" / name, b"")
    dist.replace(out, replace(released, artifacts=[]), {}, tmp_path / "scratch")
    left = ["index.html", "mine/index.html", "wheelset-kernels/notes.txt"]
    assert list(files.listing(out / "simple")) == left
