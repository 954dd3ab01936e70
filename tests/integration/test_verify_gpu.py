"""The sample's "GPU" builds compute on the CPU: these tests are about targets, not kernels."""

import json
import shutil

import pytest

from support import projects, user
from support.drivers import Drivers
from wheelset.shipped.loader.gpu import probe

pytestmark = [pytest.mark.compiler, pytest.mark.gpu, user.needs_linux]

CONFIG = """\
cpu = ["x86-64", "armv8"]
gpu = ["vulkan", "opencl"]
backends.vulkan.flags = ["-DSAMPLE_GPU"]
backends.opencl = { flags = ["-DSAMPLE_GPU"], dependencies = ["pyopencl"] }
catalogue.backends.vulkan = { systems = ["linux"], install = "always" }
"""
# Wrong only at one subgroup size, as a kernel that assumes another would be.
PLANT = """\
#ifdef SAMPLE_GPU
extern char *getenv(const char *);
if (getenv("LP_NATIVE_VECTOR_WIDTH") && *getenv("LP_NATIVE_VECTOR_WIDTH") == '1') return 1;
#endif"""
TEST = """--test=python -c 'import sample; assert sample.level() == "gpu"'"""


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    directory = tmp_path_factory.mktemp("gpu")
    return user.merge(projects.make(directory, config=CONFIG, plant=PLANT))


@pytest.fixture(scope="module")
def software():
    reports = probe.machine(["vulkan", "opencl"]).values()
    if not all(any(d["kind"] == "cpu" for d in report.get("devices", ())) for report in reports):
        pytest.skip("needs lavapipe and PoCL")


def verify(dist, *arguments, code, env=None):
    result = user.wheelset("verify", dist, "--json", *arguments, code=code, env=env)
    (verdict,) = json.loads(result.stdout)["wheels"]
    return {cell["target"]: cell for cell in verdict["cells"] if cell["target"] != "none"}


def test_software_drivers_start_by_themselves_and_show_wrong_numbers(dist, software):
    pytest.importorskip("pyopencl")
    targets = [f"--target={name}" for name in ("lavapipe:4", "lavapipe:8", "pocl:small")]
    cells = verify(dist, *targets, TEST, "--use-installed", code=1)
    assert cells["lavapipe:4"]["status"] == "failed"
    assert "wrong numbers" in cells["lavapipe:4"]["reason"]
    assert cells["lavapipe:8"]["status"] == "passed"
    assert "256 bits" in cells["lavapipe:8"]["device"]
    assert cells["pocl:small"]["reason"] == "check, test"
    assert not any(cell["hardware"] or cell["timings"] for cell in cells.values())


def test_no_target_runs_shaders_that_were_compiled_for_another(dist, software, tmp_path):
    test = f'--test=echo "$MESA_SHADER_CACHE_DIR" >> {tmp_path}/caches'
    verify(dist, "--target=lavapipe:8", "--target=lavapipe:16", test, code=None)
    first, second = (tmp_path / "caches").read_text().splitlines()
    assert first != second


def test_a_device_is_timed_and_an_absent_one_costs_no_download(dist, tmp_path):
    env = Drivers(tmp_path).add("vulkan").env | {"PIP_NO_INDEX": "1"}
    targets = [f"--target={name}" for name in ("vulkan", "lavapipe:8", "opencl")]
    cells = verify(dist, *targets, code=1, env=env)
    device = cells.pop("vulkan")
    assert (device["status"], device["device"]) == ("passed", "Fake RX 6600 XT")
    assert device["hardware"] and device["timings"]
    assert {cell["status"] for cell in cells.values()} == {"untested"}
    assert "could not be selected" in cells["lavapipe:8"]["reason"]
    assert "no driver is installed" in cells["opencl"]["reason"]


@pytest.mark.parametrize(
    ("use", "status"), [("each.path('sample/kernel.bin')", "passed"), ("each.name", "untested")]
)
def test_kernels_that_only_the_driver_opens_count_once_asked_for(tmp_path, use, status):
    config = """cpu = ["x86-64", "armv8"]
        gpu = ["vulkan"]
        backends.vulkan.environment.KERNEL = "yes"
        catalogue.backends.vulkan = { systems = ["linux"], install = "always" }
    """
    check = f"""from sample import _wheelset\ndef check():
        return {{"used": [all({use} for each in _wheelset.backends()) + 0.0]}}"""
    commands = ['test -z "$KERNEL" || echo code > src/sample/kernel.bin']
    directory = projects.make(
        tmp_path / "p", config=config, commands=commands, files={"check.py": check}
    )
    env = Drivers(tmp_path).add("vulkan").env
    cells = verify(user.merge(directory), "--target=vulkan", code=None, env=env)
    assert cells["vulkan"]["status"] == status, cells["vulkan"]["reason"]


def test_a_missing_backend_wheel_is_not_sought_on_an_index(dist, tmp_path):
    alone = shutil.copy(user.core_wheel(dist), tmp_path)
    cell = verify(alone, "--target=vulkan", code=1)["vulkan"]
    assert cell["status"] == "untested"
    assert "sample-vulkan wheel of this release is not beside the core" in cell["reason"]
