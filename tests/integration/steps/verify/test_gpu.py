"""The sample's "GPU" builds compute on the CPU, and its check launches one empty kernel."""

import json
import shutil
import sys

import pytest

from support import projects, user
from support.drivers import Drivers, launching_check
from wheelset.shipped.loader.gpu import probe
from wheelset.steps.verify import launches

pytestmark = [pytest.mark.compiler, pytest.mark.gpu, user.needs_linux]

CONFIG = """\
cpu = ["x86-64", "armv8"]
gpu = ["cuda", "vulkan", "opencl"]
backends.cuda.flags = ["-DSAMPLE_GPU"]
catalogue.backends.cuda = { systems = ["linux"], install = "always" }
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
    files = {"check.py": launching_check(directory)}
    return user.merge(projects.make(directory / "p", config=CONFIG, plant=PLANT, files=files))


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
    assert cells["pocl:small"]["reason"] == "check, test, launches: 1"
    assert cells["lavapipe:8"]["launches"] == 1
    assert not any(cell["hardware"] or cell["timings"] for cell in cells.values())


def test_a_check_that_computes_on_the_cpu_fails_and_is_told_how_to_change(dist, software, tmp_path):
    """The loader's self-test still runs the wheel's own check, whose launch must not count."""
    (tmp_path / "check.py").write_text(projects.CHECK.replace("NAME_", "sample"))
    arguments = ["--target=lavapipe:8", "--target=pocl", "--check", tmp_path / "check.py"]
    for cell in verify(dist, *arguments, "--use-installed", code=1).values():
        assert cell["status"] == "failed"
        assert "kernel was launched" in cell["reason"] and "_wheelset.gpu()" in cell["reason"]


def test_launches_are_counted_through_the_icd_loader_that_pyopencl_brings(dist, software, tmp_path):
    pytest.importorskip("pyopencl")
    launch = """
    if sample.level() == "gpu":
        import pyopencl as cl
        queue = cl.CommandQueue(cl.Context(cl.get_platforms()[0].get_devices()))
        kernel = cl.Program(queue.context, "kernel void k() {}").build().k
        kernel(queue, (1,), None), kernel(queue, (1,), None), queue.finish()
        # As pyvkfft does, launch on pyopencl's queue through the system's ICD loader.
        import ctypes
        pointers = map(ctypes.c_void_p, (queue.int_ptr, kernel.int_ptr))
        assert ctypes.CDLL(LIBRARY).launch(*pointers) == 0"""
    (tmp_path / "l.c").write_text(
        "int clEnqueueNDRangeKernel(); int launch(void *queue, void *kernel) { long one = 1;"
        "return clEnqueueNDRangeKernel(queue, kernel, 1, 0L, &one, 0L, 0, 0L, 0L); }"
    )
    user.run("cc", "-shared", "-fPIC", "l.c", "-lOpenCL", "-o", "l.so", cwd=tmp_path)
    launch = launch.replace("LIBRARY", repr(str(tmp_path / "l.so")))
    check = projects.CHECK.replace("NAME_", "sample").replace("check():", f"check():{launch}")
    (tmp_path / "check.py").write_text(check)
    arguments = ["--target=pocl", "--use-installed", "--check", tmp_path / "check.py"]
    assert verify(dist, *arguments, code=0)["pocl"]["launches"] == 3


@pytest.mark.parametrize("api", ["vulkan", "opencl"])
def test_a_launch_on_a_software_device_is_no_evidence_for_hardware(software, tmp_path, api):
    launching_check(tmp_path)
    code = f"import ctypes; assert not ctypes.CDLL('{tmp_path}/launch.so').{api}()"
    env = launches.env(api, tmp_path, None, "") | {
        "VK_LOADER_DRIVERS_SELECT": "*lvp*",
        "OCL_ICD_VENDORS": "pocl.icd",
    }
    user.run(sys.executable, "-c", code, env=env | {"WHEELSET_VERIFY_HARDWARE": "1"})
    assert launches.read(tmp_path) == 0
    user.run(sys.executable, "-c", code, env=env)
    assert launches.read(tmp_path) == 1


def test_cuda_passes_only_with_a_counted_launch(dist, tmp_path):
    drivers = Drivers(tmp_path).add("cuda")
    env = drivers.env | {"CUDA_HOME": str(tmp_path)}
    cell = verify(dist, "--target=cuda", "--use-installed", code=1, env=env)["cuda"]
    assert cell["status"] == "untested" and "CUPTI" in cell["reason"]
    (tmp_path / "check.py").write_text(projects.CHECK.replace("NAME_", "sample"))
    arguments = ["--target=cuda", "--check", tmp_path / "check.py"]
    assert verify(dist, *arguments, code=1, env=drivers.add_cupti())["cuda"]["status"] == "failed"


def test_no_target_runs_shaders_that_were_compiled_for_another(dist, software, tmp_path):
    test = f'--test=ls -d "$MESA_SHADER_CACHE_DIR" >> {tmp_path}/caches'
    verify(dist, "--target=lavapipe:8", "--target=lavapipe:16", test, code=None)
    first, second = (tmp_path / "caches").read_text().splitlines()
    assert first != second


def test_a_device_is_timed_and_an_absent_one_costs_no_download(dist, tmp_path):
    env = Drivers(tmp_path).add("cuda").add_cupti() | {"PIP_NO_INDEX": "1"}
    targets = [f"--target={name}" for name in ("cuda", "opencl")]
    check = launching_check(tmp_path) + "def benchmark(): return {'all': check}"
    (tmp_path / "check.py").write_text(check)
    cells = verify(dist, *targets, "--check", tmp_path / "check.py", code=1, env=env)
    device = cells.pop("cuda")
    assert (device["status"], device["device"], device["launches"]) == ("passed", "Fake H100", 1)
    assert device["hardware"] and device["timings"]
    assert {cell["status"] for cell in cells.values()} == {"untested"}
    assert "no driver is installed" in cells["opencl"]["reason"]


def test_a_software_target_is_not_tested_on_another_device(dist, tmp_path):
    env = Drivers(tmp_path).add("vulkan").env
    cell = verify(dist, "--target=lavapipe:8", code=1, env=env)["lavapipe:8"]
    assert cell["status"] == "untested" and "could not be selected" in cell["reason"]


@pytest.mark.parametrize(
    ("use", "status"), [("each.path('sample/kernel.bin')", "passed"), ("each.name", "untested")]
)
def test_kernels_that_only_the_driver_opens_count_once_asked_for(tmp_path, use, status):
    config = """cpu = ["x86-64", "armv8"]
        gpu = ["cuda"]
        backends.cuda.environment.KERNEL = "yes"
        catalogue.backends.cuda = { systems = ["linux"], install = "always" }
    """
    check = f"""from sample import _wheelset\ndef check():
        if _wheelset.gpu():
            driver = __import__("ctypes").CDLL("libcuda.so.1")
            assert driver.cuInit(0) == driver.cuLaunchKernel() == 0
        return {{"used": [all({use} for each in _wheelset.backends()) + 0.0]}}"""
    commands = ['test -z "$KERNEL" || echo code > src/sample/kernel.bin']
    directory = projects.make(
        tmp_path / "p", config=config, commands=commands, files={"check.py": check}
    )
    env = Drivers(tmp_path).add("cuda").add_cupti()
    cells = verify(user.merge(directory), "--target=cuda", code=None, env=env)
    assert cells["cuda"]["status"] == status, cells["cuda"]["reason"]


def test_a_missing_backend_wheel_is_not_sought_on_an_index(dist, tmp_path):
    alone = shutil.copy(user.core_wheel(dist), tmp_path)
    cell = verify(alone, "--target=vulkan", code=1)["vulkan"]
    assert cell["status"] == "untested"
    assert "sample-vulkan wheel of this release is not beside the core" in cell["reason"]


CALLS_THE_DRIVER = """\
#ifdef SAMPLE_GPU
extern int cuInit(unsigned), cuLaunchKernel(void), absent(void);
if (width == -1) return %s;
if (cuInit(0) || cuLaunchKernel()) { %s }
#endif"""


@pytest.mark.parametrize(
    ("rare", "on_error", "words"),
    [
        ("0", "return -1;", None),
        ("0", "", "its check passes on a driver that cannot launch"),
        ("absent()", "return -1;", "undefined symbol: absent"),
    ],
    ids=["sound", "goes on with the CPU", "unresolved symbol"],
)
def test_a_backend_that_nothing_can_run_must_load_fail_its_check_and_fall_back(
    tmp_path, rare, on_error, words
):
    driver = Drivers(tmp_path / "drivers").add("cuda").directory / "libcuda.so.1"
    config = f"""cpu = ["x86-64", "armv8"]
        gpu = ["cuda"]
        targets = ["native"]
        sdist = false
        backends.cuda.flags = ["-DSAMPLE_GPU", "-Wl,--no-as-needed,{driver}"]
        [tool.wheelset.catalogue.backends.cuda]
        systems = ["linux"]
        install = "always"
        system-libraries = ["libcuda.so.*"]
    """
    plant = CALLS_THE_DRIVER % (rare, on_error)
    project = projects.make(tmp_path / "p", "ctypes", config=config, plant=plant)
    said = user.release(project).stdout
    (family,) = json.loads((project / "dist/release.json").read_text())["families"]
    (cell,) = (cell for cell in family["cells"] if cell["target"] == "no-device")
    assert (cell["status"], cell["falls_back"]) == ("untested", not words), cell["reason"]
    assert (words or "then uses the CPU") in cell["reason"]
    assert ("cannot be published" in said) == bool(words)
