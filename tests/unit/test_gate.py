"""The record, its reports, and joining results from another machine."""

import shutil
from html.parser import HTMLParser

import msgspec
import pytest
from msgspec.structs import replace

from support.user import REPOSITORY
from wheelset.formats import release_json
from wheelset.formats.results.verify import Cell, Verified, WheelVerdict
from wheelset.pipeline import release
from wheelset.planning import catalogue, project
from wheelset.steps import gate
from wheelset.steps.gate import report, speed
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


def test_a_newer_or_damaged_record_is_refused(tmp_path):
    for text, message in (('{"format": 2}', "upgrade wheelset"), ('{"format": 1', "damaged")):
        (tmp_path / "release.json").write_text(text)
        with pytest.raises(UsageError, match=message):
            release_json.read(tmp_path)


def test_a_variant_that_ran_nowhere_is_marked_unless_the_config_names_it(released):
    assert not released.failures
    assert [line.split()[0] for line in released.unproven] == ["cuda"]
    for form in (report.text, report.markdown, report.html):
        assert "cuda (ran nowhere)" in form(released)
    assert not replace(released, allow_untested=["cuda"]).unproven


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
        return replace(cell, timings=dict(zip("ab", timed, strict=False)))

    (family,) = with_cells(released, time).families
    assert list(speed.slow_levels(family, catalogue.builtin(), None)) == [
        "linux-x86_64: x86-64-v2 is no faster than x86-64 (1.00 times)",
        "linux-x86_64: x86-64-v3 is slower than x86-64-v2-avx on b (0.67 times)",
    ]
    refused = speed.slow_levels(family, catalogue.builtin(), 1.7)
    assert [line.split()[1] for line in refused] == ["x86-64-v2", "x86-64-v3"]


def test_results_join_by_wheel_hash(released, tmp_path):
    workspace = release.prepare(STORED / "format-1", tmp_path)
    shutil.copytree(STORED / "format-1", workspace.dist)
    core = released.families[0].wheels.core
    digest = next(each.sha256 for each in released.artifacts if each.path == core)

    def join(status, sha256):
        verdict = WheelVerdict(core, {core: sha256}, [Cell("cuda", "cuda", status, "why")])
        files.write(tmp_path / "far.json", files.to_json(Verified([verdict])))
        gate.join(workspace, [tmp_path / "far.json"])

    with pytest.raises(GateError, match="is about another"):
        join("passed", "0" * 64)
    join("untested", digest)
    assert release_json.read(workspace.dist).unproven
    with pytest.raises(GateError, match=r"cuda on cuda \(far\): why"):
        join("failed", digest)
    assert release_json.read(workspace.dist).failures  # so publishing is refused
    join("passed", digest)
    joined = release_json.read(workspace.dist)
    assert not joined.failures + joined.unproven
