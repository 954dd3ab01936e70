"""What the core's metadata asks installers for."""

import itertools

import pytest
from packaging.metadata import Metadata
from packaging.requirements import Requirement
from packaging.version import Version

from support import projects
from wheelset.formats import metadata, requirements
from wheelset.formats.names import Distribution
from wheelset.formats.release_json import Artifact
from wheelset.planning import plan, project
from wheelset.steps.gate import dependencies

OWN = """\
Metadata-Version: 2.4
Name: My.Sample
Version: 1.0
Requires-Dist: numpy
Provides-Extra: cuda
Requires-Dist: torch; extra == "cuda"
Provides-Extra: all
Requires-Dist: pillow; extra == "all"

Requires-Python: is mentioned in the description.
"""
PLATFORMS = ["linux-x86_64", "musllinux-x86_64", "windows-x86_64", "macos-aarch64"]


@pytest.fixture
def loaded(tmp_path):
    return project.load(projects.make(tmp_path, config='gpu = ["cuda", "vulkan", "metal"]'))


def cores(loaded, platforms=PLATFORMS):
    for host in platforms:  # each merge may run on another kind of machine
        yield metadata.core_metadata(
            OWN.encode(), plan.make(loaded, host, platforms, "cibuildwheel").offers
        )


def test_every_platform_has_the_same_valid_metadata(loaded):
    (content,) = set(cores(loaded))
    parsed = Metadata.from_email(content)
    assert sorted(parsed.provides_extra) == ["all", "auto", "cuda", "metal", "vulkan"]
    assert parsed.description == "Requires-Python: is mentioned in the description.\n"


@pytest.mark.parametrize(
    ("system", "machine", "extra", "expected"),
    [
        ("linux", "x86_64", "", "vulkan"),
        ("linux", "x86_64", "auto", "vulkan auto"),
        ("linux", "x86_64", "cuda", "vulkan cuda torch"),
        ("linux", "x86_64", "all", "vulkan cuda pillow"),
        ("linux", "ppc64le", "all", "pillow"),
        ("win32", "AMD64", "", "vulkan"),
        ("win32", "ARM64", "", "vulkan"),
        ("darwin", "arm64", "cuda", "metal torch"),
    ],
)
def test_each_machine_is_asked_for_what_it_can_have(loaded, system, machine, extra, expected):
    where = {"sys_platform": system, "platform_machine": machine, "extra": extra}
    needed = Metadata.from_email(next(cores(loaded))).requires_dist
    names = {each.name for each in needed if not each.marker or each.marker.evaluate(where)}
    assert {name.removeprefix("my-sample-") for name in names} == {"numpy", *expected.split()}


def test_each_version_of_the_core_admits_its_own_selector_and_no_other():
    suffixes = itertools.product(["", "rc1"], ["", ".post0", ".post1"], ["", ".dev0", ".dev1"])
    versions = [*(f"1.0{''.join(each)}" for each in suffixes), "1.0.1", "1!1.0", "2.0+g12"]
    pairs = {v: requirements.selector(Distribution("a", v)) for v in versions}
    for version, (wheel, sdist) in pairs.items():
        assert Version(wheel.version) < Version(sdist.version)
        offers = {"cuda": plan.Offer("auto", 'os_name == "posix"', "cuda")}
        *_, line = requirements.of_core(Distribution("a", version), offers)
        everything = [each.version for pair in pairs.values() for each in pair]
        admitted = Requirement(line).specifier.filter(everything, prereleases=True)
        assert list(admitted) == [wheel.version, sdist.version]


def test_the_gate_refuses_cores_that_were_merged_under_different_plans(loaded):
    sources = {}
    for platform in ("linux-x86_64", "macos-aarch64"):
        own = Distribution("my-sample", "1.0")
        (directory := loaded.root / platform).mkdir()
        name = metadata.write_empty_wheel(directory, own, next(cores(loaded, [platform])))
        sources[f"{platform}/{name}"] = directory / name
    artifacts = [Artifact(path, "core", "", 0) for path in sources]
    made = plan.make(loaded, "linux-x86_64", PLATFORMS, "cibuildwheel")
    found = list(dependencies.problems(made, artifacts, sources))
    assert "require different backends" in found[-1]
