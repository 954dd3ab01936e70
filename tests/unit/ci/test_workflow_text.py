"""Text on its way into a workflow, and settings on their way into cibuildwheel."""

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from support import projects
from support.act import expand
from wheelset.ci import noxfile
from wheelset.ci.github import generate
from wheelset.planning import plan, project
from wheelset.steps.building.cibuildwheel import own

PIECES = ["${{", "}}", "'", '"', "\\", " #", ": ", ",", "no", "1.0", "é", "😀", "-", " ", "a"]


@given(st.lists(st.sampled_from(PIECES), min_size=1).map("".join))
def test_any_line_of_text_reads_back_the_same(value):
    read = yaml.safe_load(f"{{ key: {generate.text(value)}, other: 1 }}")["key"]
    assert isinstance(read, str)
    assert expand(read) == value


@pytest.mark.parametrize("call", ['register("a/b")', 'register(project="a/b", before=["x"])'])
def test_the_noxfile_says_which_project_the_workflow_releases(tmp_path, monkeypatch, call):
    (tmp_path / ".git").mkdir()
    (tmp_path / "noxfile.py").write_text(f"import wheelset.nox\nwheelset.nox.{call}\n")
    monkeypatch.chdir(tmp_path)
    expected = noxfile.Paths(tmp_path, tmp_path, tmp_path / "a/b")
    assert noxfile.find(None) == noxfile.find(tmp_path / "a/b") == expected
    assert noxfile.find(tmp_path / "a/c").home == tmp_path / "a/c"


def test_the_most_specific_of_the_projects_settings_wins(tmp_path, monkeypatch):
    config = """\
[tool.cibuildwheel]
container-engine = "docker"
linux.container-engine = { name = "podman", create-args = ["--gpus", "a b"] }
overrides = [{ select = "cp3{9,10}-*", container-engine = "docker; create_args: -x" }]"""
    settings = own.OwnSettings.read(project.load(projects.make(tmp_path, config=config)).root)

    def engine(identifier):
        return settings.choice("container-engine", "linux", identifier)

    assert engine("cp312-manylinux_x86_64") == "podman; create-args: --gpus 'a b'"
    assert engine("cp310-manylinux_x86_64") == "docker; create_args: -x"
    monkeypatch.setenv("CIBW_CONTAINER_ENGINE", "podman")
    assert engine("cp310-manylinux_x86_64") == "podman"


def test_a_platform_without_a_backends_toolkit_leaves_it_out(tmp_path):
    loaded = project.load(projects.make(tmp_path, config='gpu = ["cuda", "vulkan"]'))
    made = plan.make(loaded, "linux-x86_64", ["musllinux-x86_64"], "cibuildwheel")
    musl = made.platforms["musllinux-x86_64"]
    assert list(musl.backends) == ["vulkan"]
    assert musl.left_out == {"cuda": "there is no cuda toolkit for musllinux-x86_64"}
