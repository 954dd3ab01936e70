"""What pip and uv install from a release, on machines with and without a GPU."""

import json
import os
import shutil
import sys
import tarfile
import venv
import zipfile
from pathlib import Path

import pip
import pytest
from uv import find_uv_bin

from support import index, offered, projects, user
from support.drivers import Drivers
from support.user import run
from wheelset.formats import metadata, release_json
from wheelset.system import files

pytestmark = [pytest.mark.compiler, user.needs_linux]

PLAIN = {"sample", "sample-vulkan"}
AUTO = {*PLAIN, "sample-auto"}
CARDS = {
    "none": None,
    "H100": {},
    "GTX 1080": {"capability": 61, "driver": 12040},
    "K80": {"capability": 37, "driver": 11040},
}


class Environment:
    """A fresh environment on a machine with `drivers`, which knows no index but those given."""

    def __init__(self, directory, installer, drivers):
        venv.create(directory / "venv", symlinks=True)
        self.directory, self.python, self._installer = (
            directory,
            directory / "venv/bin/python",
            installer,
        )
        inherited = [name for name in os.environ if name.startswith(("PIP_", "UV_"))]
        self._clean = ["env", *(f"--unset={name}" for name in inherited)]
        self.variables = {
            "PIP_CONFIG_FILE": os.devnull,
            "PIP_DISABLE_PIP_VERSION_CHECK": "1",
            "UV_NO_CONFIG": "1",
            "UV_PYTHON": self.python,
            "UV_PROJECT_ENVIRONMENT": directory / "venv",
            "XDG_CACHE_HOME": directory / "cache",
            "WHEELSET_CACHE": directory / "cache/loader",
            **drivers.env,
        }

    def run(self, *command, **options):
        return run(
            *self._clean, *(f"{k}={v}" for k, v in self.variables.items()), *command, **options
        )

    def pip(self, *arguments, **options):
        launcher = [self.python, self._installer] if self._installer else [find_uv_bin(), "pip"]
        return self.run(*launcher, *arguments, **options)

    @property
    def installed(self):
        found = self.directory.glob("venv/lib/*/site-packages/*.dist-info")
        return {path.name.partition("-")[0].replace("_", "-") for path in found}

    def compute(self):
        """Import the package and check its sum. Returns whether it ran on a GPU, and its words."""
        code = "import sample; assert sample.total(5) == 15; print(sample.level())"
        result = self.run(self.python, "-c", code)
        return result.stdout.strip() == "gpu", result.stderr


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    return offered.dist(tmp_path_factory)


@pytest.fixture(scope="module")
def published(dist, tmp_path_factory):
    """The arguments for a real index that has the release."""
    with index.serve(tmp_path_factory.mktemp("index")) as server:
        user.wheelset("publish", dist, env=server.variables)
        yield ["--index-url", server.simple]


@pytest.fixture(scope="module")
def static(dist):
    with index.serve_directory(dist) as url:
        yield ["--index-url", f"{url}simple/"]


@pytest.fixture(scope="module")
def pip23(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pip23")
    run(sys.executable, "-m", "pip", "install", "--target", directory, "pip==23.3.2")
    return directory / "pip"


@pytest.fixture(scope="module")
def cards(tmp_path_factory):
    found = {name: Drivers(tmp_path_factory.mktemp("drivers")) for name in CARDS}
    return {n: d if CARDS[n] is None else d.add("cuda", **CARDS[n]) for n, d in found.items()}


@pytest.fixture
def fresh(request, tmp_path_factory, cards):
    def make(installer="uv", card="none"):
        directory = {"uv": None, "pip": Path(pip.__file__).parent}.get(installer, "")
        directory = request.getfixturevalue(installer) if directory == "" else directory
        return Environment(tmp_path_factory.mktemp("user"), directory, cards[card])

    return make


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


INSTALLERS = ["uv", "pip", "pip23"]


@pytest.mark.parametrize("installer", ["uv", "pip", slow("pip23")])
@pytest.mark.parametrize("source", ["published", slow("static")])
@pytest.mark.parametrize(
    ("wanted", "card", "expected"),
    [
        ("sample", "none", PLAIN),
        ("sample", "H100", PLAIN),
        ("sample[auto]", "none", AUTO),
        ("sample[auto]", "H100", {*AUTO, "sample-cuda"}),
        ("sample[cuda]", "none", {*PLAIN, "sample-cuda"}),
        ("sample[cuda]", "H100", {*PLAIN, "sample-cuda"}),
    ],
)
def test_each_command_installs_its_set_and_computes(
    request, fresh, installer, source, wanted, card, expected
):
    machine = fresh(installer, card)
    machine.pip("install", *request.getfixturevalue(source), wanted)
    assert machine.installed == expected
    on_gpu, said = machine.compute()
    assert on_gpu == (card == "H100" and "sample-cuda" in expected)
    assert bool(said) == (card == "H100" and not on_gpu)


@pytest.mark.parametrize("installer", INSTALLERS)
def test_auto_picks_offline_from_a_directory(fresh, dist, installer):
    machine = fresh(installer, "H100")
    machine.pip("install", "--no-index", "--find-links", dist, "sample[auto]")
    assert machine.installed == {*AUTO, "sample-cuda"}
    assert machine.compute() == (True, "")


@pytest.mark.parametrize("installer", INSTALLERS)
def test_without_builds_auto_picks_nothing_and_the_import_names_the_cure(fresh, static, installer):
    machine = fresh(installer, "H100")
    machine.pip("install", *static, "--only-binary", ":all:", "sample[auto]")
    assert machine.installed == AUTO
    command = f'uv pip install --python "{machine.python}"' if installer == "uv" else "pip install"
    assert f'run: {command} "sample[cuda]==1.0"' in machine.compute()[1]
    assert machine.compute() == (False, "")
    machine.pip("install", *static, "--only-binary", ":all:", "sample[cuda]==1.0")
    assert machine.compute() == (True, "")


def test_all_is_every_backend(fresh, dist):
    machine = fresh()
    machine.pip("install", "--index-url", (dist / "simple").as_uri(), "sample[all]")
    assert machine.installed == {*PLAIN, "sample-cuda", "sample-cuda-12"}


@pytest.mark.parametrize(
    ("card", "variables", "picked"),
    [
        ("GTX 1080", {}, {"sample-cuda-12"}),
        ("K80", {}, set()),
        ("H100", {"CUDA_VISIBLE_DEVICES": ""}, set()),
        ("H100", {"WHEELSET_GPU": "none"}, set()),
        ("H100", {"WHEELSET_GPU": "vulkan"}, set()),
        ("H100", {"WHEELSET_GPU": "kuda"}, set()),
        ("none", {"WHEELSET_GPU": "CUDA"}, {"sample-cuda"}),
    ],
)
def test_auto_follows_the_loaders_rules(fresh, published, card, variables, picked):
    machine = fresh("uv", card)
    machine.variables |= variables
    machine.pip("install", *published, "sample[auto]")
    assert machine.installed == AUTO | picked


@pytest.mark.parametrize("fault", ["crash", "hang", 34])
def test_a_broken_driver_does_not_fail_the_install(published, tmp_path, fault):
    drivers = Drivers(tmp_path / "drivers").add("cuda").fault("cuda", fault)
    machine = Environment(tmp_path, None, drivers)
    machine.variables["WHEELSET_TIMEOUT"] = "1"
    machine.pip("install", *published, "sample[auto]")
    assert drivers.starts()
    assert machine.installed == AUTO


def test_the_selector_runs_on_python_3_9_without_any_tool(dist, cards, tmp_path):
    found = run(find_uv_bin(), "python", "find", "--no-project", "3.9", code=None).stdout.strip()
    pythons = [found] if found else sorted(Path.home().glob(".pyenv/versions/3.9*/bin/python"))
    if not pythons:
        pytest.skip("needs Python 3.9")
    with tarfile.open(dist / "sample_auto-1.0.post1.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    code = f"import _wheelset_selector.selector as s; s.build_wheel({str(tmp_path)!r})"
    variables = cards["H100"].env | {"PATH": ""}
    run(pythons[0], "-S", "-c", code, cwd=tmp_path / "sample_auto-1.0.post1", env=variables)
    (needed,) = metadata.read(next(tmp_path.glob("*.whl")))["requires_dist"]
    assert needed.startswith("sample-cuda==1.0;")


@pytest.mark.parametrize("installer", ["pip", slow("pip23")])
def test_a_download_for_another_machine_installs_there_offline(fresh, dist, published, installer):
    here, there = fresh(installer), fresh("uv", "H100")
    tag = user.core_wheel(dist).stem.rpartition("-")[2].split(".")[0]
    target = ["--platform", tag, "--python-version", "3.12", "--only-binary", ":all:"]
    here.pip("download", *published, *target, "--dest", here.directory / "out", "sample[auto,cuda]")
    there.pip("install", "--no-index", "--find-links", here.directory / "out", "sample[auto,cuda]")
    assert there.installed == {*AUTO, "sample-cuda"}
    assert there.compute() == (True, "")


@pytest.mark.parametrize("installer", ["uv", "pip"])
@pytest.mark.parametrize(("made_on", "used_on"), [("none", "H100"), slow("H100", "H100")])
def test_a_wheelhouse_and_its_hashes_install_on_a_gpu(fresh, dist, installer, made_on, used_on):
    here = fresh("pip", made_on)
    house, hashed = here.directory / "house", here.directory / "hashed.txt"
    here.pip("download", "--no-index", "--find-links", dist, "--dest", house, "sample[auto]")
    with hashed.open("w") as file:
        for path in house.iterdir():
            name, version = path.name.removesuffix(".tar.gz").split("-")[:2]
            print(f"{name}=={version} --hash=sha256:{files.sha256(path)}", file=file)
    for arguments in ([house, "sample[auto]"], [dist, "--require-hashes", "-r", hashed]):
        there = fresh(installer, used_on)
        there.pip("install", "--no-index", "--find-links", *arguments)
        on_gpu, said = there.compute()
        assert on_gpu == (made_on == "H100") != ("sample[cuda]" in said)


def lock(machine, source, wanted, *options):
    project = machine.directory / "application"
    project.mkdir()
    (project / "pyproject.toml").write_text(
        f'[project]\nname = "a"\nversion = "1"\nrequires-python = ">=3.9"\n'
        f"dependencies = {json.dumps([wanted])}\n"
    )
    machine.run(find_uv_bin(), "lock", *source, *options, cwd=project)
    return project


@pytest.mark.parametrize(("made_on", "used_on"), [("none", "H100"), ("H100", "none")])
@pytest.mark.parametrize("wanted", ["sample", "sample[auto]", "sample[cuda]"])
def test_a_lock_file_works_on_the_other_machine(fresh, published, wanted, made_on, used_on):
    project = lock(fresh("uv", made_on), published, wanted)
    machine = fresh("uv", used_on)
    machine.run(find_uv_bin(), "sync", "--frozen", cwd=project)
    has_cuda = wanted == "sample[cuda]" or (wanted, made_on) == ("sample[auto]", "H100")
    assert ("sample-cuda" in machine.installed) == has_cuda
    on_gpu, said = machine.compute()
    assert on_gpu == (has_cuda and used_on == "H100")
    assert ("sample[cuda]" in said) == (not has_cuda and used_on == "H100")


def test_a_lock_file_holds_where_no_backend_has_a_wheel(fresh, published):
    machine = fresh()
    project = lock(machine, published, "sample[all]")
    musl = f"{os.uname().machine}-unknown-linux-musl"
    for target, placeholders in [(musl, True), ("aarch64-apple-darwin", False)]:
        command = ["sync", "--frozen", "--no-install-package=sample", "--python-platform", target]
        machine.run(find_uv_bin(), *command, cwd=project)
        assert ("sample-cuda" in machine.installed) == placeholders
        assert not list(machine.directory.glob("venv/**/*.so"))


def simulate(machine, driver, capability):
    machine.variables["NV_VARIANT_PROVIDER_FORCE_CUDA_DRIVER_VERSION"] = driver
    machine.variables["NV_VARIANT_PROVIDER_FORCE_SM_ARCH"] = capability
    return machine


@pytest.mark.parametrize(
    ("driver", "capability", "label"),
    [
        ("13.0", "9.0", "cuda"),
        ("13.1", "8.6", "cuda"),  # both fit, and the newer is better
        ("13.1", "12.0", "cuda"),  # through PTX
        ("12.4", "8.6", "cuda_12"),
        ("13.0", "6.1", "cuda_12"),
        ("13.0", "7.5", None),
        ("11.8", "8.0", None),
    ],
)
def test_uv_picks_the_labelled_wheel_for_the_card(fresh, static, driver, capability, label):
    machine = simulate(fresh(), driver, capability)
    machine.pip("install", *static, "--preview-features=wheel-variants", "sample")
    described = [json.loads(p.read_text()) for p in machine.directory.glob("venv/**/variant.json")]
    assert [list(each["variants"]) for each in described] == ([[label]] if label else [])
    assert machine.installed == PLAIN | ({f"sample-{label.replace('_', '-')}"} if label else set())
    assert machine.compute() == (False, "")


@pytest.mark.parametrize("installer", INSTALLERS)
def test_other_installers_take_the_plain_wheel_from_the_same_index(fresh, static, installer):
    machine = simulate(fresh(installer), "13.0", "9.0")
    machine.pip("install", *static, "sample")
    assert machine.installed == PLAIN
    assert not list(machine.directory.glob("venv/**/variant.json"))


def test_a_labelled_wheel_differs_from_the_tested_one_only_in_metadata(fresh, dist, static):
    (labelled,) = dist.glob("variants/*-cuda.whl")
    with zipfile.ZipFile(labelled) as ours, zipfile.ZipFile(user.core_wheel(dist)) as tested:
        members = [{(i.filename, i.CRC) for i in each.infolist()} for each in (ours, tested)]
    changed = {name.removeprefix("sample-1.0.dist-info/") for name, _ in members[0] ^ members[1]}
    assert changed == {"METADATA", "RECORD", "variant.json"}
    machine = simulate(fresh("uv", "H100"), "13.0", "9.0")
    machine.pip("install", *static, "--preview-features=wheel-variants", "sample")
    assert machine.compute() == (True, "")


@pytest.mark.parametrize("installer", ["uv", "pip"])
def test_upgrading_the_core_alone_or_removing_a_backend_leaves_it_working(
    fresh, dist, tmp_path_factory, installer
):
    links = ["--no-index", "--find-links", dist]
    machine = fresh(installer, "H100")
    machine.pip("install", *links, "sample[auto]")
    assert machine.compute() == (True, "")

    links += ["--find-links", offered.dist(tmp_path_factory, "1.0.post1")]
    machine.pip("install", *links, "--upgrade", "sample")
    on_gpu, said = machine.compute()
    assert not on_gpu and said.endswith(' "sample[cuda]==1.0.post1"\n') and "pip install" in said
    machine.pip("install", *links, "--upgrade", "sample[auto]")
    assert machine.compute() == (True, "")

    machine.pip("uninstall", *(["--yes"] * (installer == "pip")), "sample-cuda", "sample-vulkan")
    assert not machine.compute()[0]


def test_the_sdist_installs_the_ordinary_way(fresh, published):
    machine = fresh("pip")
    machine.pip("install", *published, "--no-binary", "sample", "sample")
    assert machine.installed == {"sample"}
    assert machine.compute() == (False, "")


def test_a_backend_that_was_left_out_fails_no_install(fresh, tmp_path):
    config = offered.CONFIG.replace('"auto"\n', '"auto"\ntools = ["no-such-compiler"]\n')
    optional = "backends.cuda.optional = true\nbackends.cuda-12.optional = true\n"
    user.release(offered.make(tmp_path, config=optional + config))
    assert not (tmp_path / "dist/variants").exists()
    machine = fresh("uv", "H100")
    machine.pip("install", "--no-index", "--find-links", tmp_path / "dist", "sample[auto]")
    assert machine.installed == AUTO
    machine.pip("install", "--no-index", "--find-links", tmp_path / "dist", "sample[all]")
    assert machine.compute() == (False, "")


def test_a_project_without_backends_is_one_distribution_with_silent_extras(fresh, tmp_path):
    user.release(projects.make(tmp_path, config='cpu = ["x86-64", "armv8"]\ntargets = ["native"]'))
    assert {each.role for each in release_json.read(tmp_path / "dist").artifacts} == {
        "core",
        "sdist",
    }
    machine = fresh("pip")
    result = machine.pip("install", "--no-index", "-f", tmp_path / "dist", "sample[auto,all]")
    assert (machine.installed, result.stderr) == ({"sample"}, "")


def test_companions_are_made_once_and_the_gate_needs_them(dist, tmp_path):
    project = shutil.copytree(dist.parent, tmp_path / "project", symlinks=True)
    assert "companions: up to date" in user.release(project, "--step=companions").stderr
    step = project / ".nox/wheelset/steps/companions/step.json"
    stored = json.loads(step.read_text())
    del stored["result"]["roles"]["sample_vulkan-1.0-py3-none-any.whl"]
    step.write_text(json.dumps(stored))
    refusal = user.release(project, "--step=gate", code=1).stderr
    assert "requires sample-vulkan==1.0, which the release lacks" in refusal
