"""GPU projects that we did not write, released with no edit to their source.

Where the machine has no NVIDIA GPU, the CUDA backends are built, audited and loaded, and no more.
"""

import shutil
from glob import glob

import pytest

from support import sdists, user
from support.drivers import Drivers
from wheelset.formats import release_json
from wheelset.shipped.loader.gpu import probe

pytestmark = [pytest.mark.slow, pytest.mark.adoption, pytest.mark.gpu, user.needs_linux]


def released(name, more=""):
    assert len((sdists.ADOPTION / name / "config.toml").read_text().splitlines()) <= 10
    root = sdists.adopt(name, sdists.DIRECTORY, more)
    user.wheelset("setup", root)
    user.release(root, timeout=7200)
    record = release_json.read(root / "dist")
    return root, record, {(c.variant, c.target): c for c in record.families[0].cells}


def has_cuda_gpu():
    return bool(probe.machine(["cuda"])["cuda"].get("devices"))


def require_cuda_evidence(record, cells):
    if has_cuda_gpu():
        assert cells["cuda", "cuda"].status == "passed" and cells["cuda", "cuda"].launches
        assert not record.blockers
    else:
        assert cells["cuda", "no-device"].reason.startswith("its libraries load, but")
        assert ["cuda" in each for each in record.blockers] == [True]


@pytest.mark.skipif(not glob("/usr/lib/*/libboost_filesystem.so"), reason="needs Boost.Filesystem")
def test_lightgbm_trains_on_opencl():
    quick = 'cpu = ["x86-64"]\ndefines.CMAKE_CXX_FLAGS_RELEASE = "-O0 -DNDEBUG"\n'
    _, record, cells = released("lightgbm", quick)
    assert not record.blockers
    assert cells["opencl", "pocl"].status == "passed" and cells["opencl", "pocl"].launches
    assert "below 256" in cells["opencl", "pocl:small"].reason


def test_pyvkfft_has_no_cpu_build_and_compiles_its_kernels_at_run_time():
    _, record, cells = released("pyvkfft")
    assert cells["opencl", "pocl"].status == "passed" and cells["opencl", "pocl"].launches
    require_cuda_evidence(record, cells)


def test_causal_conv1d_is_a_torch_extension_that_needs_a_gpu(tmp_path):
    root, record, cells = released("causal-conv1d")
    assert [audit.gpu_code for audit in record.families[0].audits] == [{}, {"cuda": ["sm_90"]}]
    require_cuda_evidence(record, cells)
    wanted = ["--no-compile", f"--find-links={root / 'dist'}", "--only-binary=causal-conv1d"]
    python = user.install(tmp_path / "user", *wanted, "causal-conv1d[auto]==1.7.0")
    shutil.copy(root / "check.py", tmp_path)

    def refusal(module, drivers):
        said = user.run(python, "-c", f"import {module}", env=drivers.env, code=1).stderr
        return said.partition("ImportError: causal_conv1d 1.7.0 needs a GPU")[2]

    old = Drivers(tmp_path / "old").add("cuda", name="Fake A100", capability=80)
    assert "(sm_90, torch 2.14), but here: Fake A100 is sm_80" in refusal("causal_conv1d", old)
    if not has_cuda_gpu():
        assert "no driver is installed" in refusal("causal_conv1d_cuda", Drivers(tmp_path / "none"))
        pytest.skip("the rest needs an H100, and no GPU is here")

    user.run(python, "-c", "import check; check.check()", cwd=tmp_path)
