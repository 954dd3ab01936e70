"""examples/saxpy, released and installed as its README says."""

import shutil
from pathlib import Path

import pytest

from support import user
from wheelset.formats import release_json

NEEDED = ("/etc/OpenCL/vendors/pocl.icd", "/usr/include/CL/cl.h")
USE = """\
import array, saxpy
y = array.array("f", [1, 2, 3])
saxpy.saxpy(2, array.array("f", [10, 20, 30]), y)
print(list(y), bool(saxpy.device()), "libOpenCL" in open("/proc/self/maps").read())"""


@pytest.mark.slow
@pytest.mark.compiler
@pytest.mark.gpu
@pytest.mark.skipif(not all(Path(path).exists() for path in NEEDED), reason="needs PoCL")
def test_it_computes_on_the_cpu_and_with_opencl(tmp_path):
    ignore = shutil.ignore_patterns("dist", ".nox")
    project = shutil.copytree(user.REPOSITORY / "examples/saxpy", tmp_path / "saxpy", ignore=ignore)
    assert "passed the gate and can be published" in user.release(project).stdout
    assert release_json.read(project / "dist").families[0].evidence("opencl") != "not run"
    python = user.install(tmp_path / "env", "--no-index", "--find-links", project / "dist", "saxpy")
    for backend, on_gpu in (("none", False), ("opencl", True)):
        env = {"WHEELSET_GPU": backend, "WHEELSET_CACHE": str(tmp_path / "cache")}
        printed = user.run(python, "-c", USE, env=env).stdout
        assert printed == f"[21.0, 42.0, 63.0] {on_gpu} {on_gpu}\n"
