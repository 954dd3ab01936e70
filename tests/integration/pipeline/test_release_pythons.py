"""Releases for several Pythons with the host builder, and a target with an emulator of its own."""

import json
import shutil
import sys

import pytest

from support import act, projects, user
from support.drivers import Drivers
from wheelset.system.environments import Environment

pytestmark = [pytest.mark.compiler, user.needs_linux]

OWN_TAG = '"cp{0}{1}-cp{0}{1}".format(*__import__("sys").version_info)'


def record(project):
    return json.loads((project / "dist/release.json").read_text())


def abis(names):
    return sorted(name.split("-")[2] for name in names if name.endswith(".whl"))


MINOR = 13 if sys.version_info.minor == 12 else 12
BASELINE = 'cpu = ["x86-64", "armv8"]\ntargets = ["native"]'


@pytest.fixture
def other():
    return act.program(f"python3.{MINOR}", f"python 3.{MINOR}.*")


def test_an_environment_is_made_through_a_link_to_a_python_that_was_moved(tmp_path, other):
    """That is how uv installs a Python."""
    (tmp_path / "python").symlink_to(other)
    environment = Environment(tmp_path / "environment")
    environment.create(str(tmp_path / "python"))
    assert f"home = {tmp_path}" not in (environment.root / "pyvenv.cfg").read_text()
    user.run(environment.python, "-c", "import json")


def for_each_python(directory, **options):
    project = projects.make(directory, **options)
    backend = project / "backend.py"
    text = backend.read_text().replace(
        "    tag = f", f'    tag = {OWN_TAG} + f"-{{platform}}" or f'
    )
    backend.write_text(text)
    return project


@pytest.mark.parametrize(("style", "tags"), [("linked", 1), ("extension", 2)])
def test_a_backend_is_built_once_unless_it_depends_on_the_python(tmp_path, other, style, tags):
    config = f"""{BASELINE}
sdist = false
gpu = ["vulkan"]
allow-untested = ["vulkan"]
backends.vulkan = {{ flags = ["-DSAMPLE_GPU"], environment.COUNT = "{tmp_path}/count" }}
catalogue.backends.vulkan = {{ systems = ["linux"], install = "always" }}"""
    count = ['echo built >> "${COUNT:-/dev/null}"']
    project = for_each_python(tmp_path / "project", style=style, config=config, commands=count)
    user.release(project, f"--python={other}", f"--python={sys.executable}")
    families = record(project)["families"]
    backends = {family["wheels"]["backends"]["vulkan"] for family in families}
    listed = [each["path"] for each in record(project)["artifacts"] if each["role"] == "backend"]
    assert (len(families), len(backends), sorted(backends)) == (2, tags, sorted(listed))
    assert ("-py3-none-" in min(backends)) == (tags == 1)
    assert (tmp_path / "count").read_text().count("built") == tags

    # The last family's core is for this Python, and the backend was built with the other.
    wheels = [families[-1]["wheels"]["core"], families[-1]["wheels"]["backends"]["vulkan"]]
    python = user.install(tmp_path / "user", *(project / "dist" / name for name in wheels))
    drivers = Drivers(tmp_path / "drivers")
    drivers.add("vulkan")
    code = "import sample; print(sample.level())"
    assert user.run(python, "-c", code, env=drivers.env).stdout == "gpu\n"


@pytest.mark.slow
def test_each_pythons_release_adds_to_dist(tmp_path, other):
    project = for_each_python(tmp_path, config=BASELINE)
    both = sorted([f"cp3{MINOR}", f"cp3{sys.version_info.minor}"])

    def on_disk():
        return abis(path.name for path in (project / "dist").iterdir())

    user.release(project)
    user.release(project, f"--python={other}")
    assert on_disk() == abis(each["path"] for each in record(project)["artifacts"]) == both
    assert [f["cells"][0]["status"] for f in record(project)["families"]] == ["passed"] * 2

    # A wheel of the earlier source stays, but is not published with the later one.
    (project / "notes.txt").touch()
    assert "is from another source" in user.release(project).stderr
    assert (on_disk(), len(record(project)["families"])) == (both, 1)
    user.release(project, f"--python={other}", f"--python={sys.executable}")
    assert len(record(project)["families"]) == 2

    error = user.release(project, "--python=3.99", code=2).stderr
    assert "python3.99 is not on PATH" in error


@user.needs_qemu
def test_a_target_may_name_its_own_emulator(tmp_path):
    wrapper = tmp_path / "bin" / "sde"
    wrapper.parent.mkdir()
    wrapper.write_text(
        f'#!/bin/sh\nm=$1; shift 2; exec {shutil.which("qemu-x86_64")} -cpu "$m" "$@"\n'
    )
    wrapper.chmod(0o755)
    config = f"""\
cpu = ["x86-64-v2", "x86-64-v3"]
sdist = false
targets = ["old", "absent", "native"]
catalogue.targets.old = {{ emulator = ["{wrapper}", "Nehalem", "--"], level = "x86-64-v2" }}
catalogue.targets.absent = {{ emulator = ["no-such-sde"], level = "x86-64-v4" }}"""
    project = projects.make(tmp_path / "project", config=config)
    assert "the emulator no-such-sde is not on PATH" in user.release(project).stdout
    (cell,) = [cell for cell in record(project)["families"][0]["cells"] if cell["target"] == "old"]
    assert (cell["variant"], cell["status"], cell["hardware"]) == ("x86-64-v2", "passed", False)


@pytest.mark.slow
def test_requires_python_is_held_against_the_python_that_was_named(tmp_path, other):
    path = for_each_python(tmp_path, config=f"{BASELINE}\nsdist = false") / "pyproject.toml"
    wanted = f'[project]\nrequires-python = "==3.{MINOR}.*"'
    path.write_text(path.read_text().replace("[project]", wanted))
    assert f"needs Python ==3.{MINOR}.*" in user.release(tmp_path, code=2).stderr
    user.release(tmp_path, f"--python={other}")
