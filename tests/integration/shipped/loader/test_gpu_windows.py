"""The GPU choice in a Windows Python under Wine, with a fake CUDA driver."""

import json
import shutil

import pytest

from support import user
from support.drivers import Drivers
from wheelset.formats import manifest
from wheelset.planning.catalogue.gpu import Requirements
from wheelset.shipped.loader.gpu.api_table import for_system
from wheelset.system import resources
from wheelset.workspace import cross, wine

PYTHON = cross.python_directory("windows-x86_64")

pytestmark = [
    pytest.mark.slow,
    pytest.mark.emulator,
    pytest.mark.skipif(not PYTHON.is_dir(), reason=cross.setup_hint("windows-x86_64")),
]


def install(site):
    """A package whose CUDA backend is one DLL, which needs cudart64_13.dll."""
    shutil.copytree(resources.LOADER, site / "loader")
    (site / "backend").mkdir()
    (site / "backend/stamp").touch()
    (site / "sample.py").write_text("import loader.active")
    (site / "check.py").write_text("def check(): return {'one': [1]}")
    (site / "cudart64_13.c").write_text("int f(void) { return 1; }")
    (site / "kernel.c").write_text("int f(void); int g(void) { return f(); }")
    compile_dll = ["x86_64-w64-mingw32-gcc", "-shared", "-o"]
    user.run(*compile_dll, "cudart64_13.dll", "cudart64_13.c", cwd=site)
    user.run(*compile_dll, "backend/kernel.dll", "kernel.c", "cudart64_13.dll", cwd=site)

    layer = manifest.Layer(
        {"kernel.dll": "backend/kernel.dll"},
        dlls={"kernel.dll": ["KERNEL32.dll", "cudart64_13.dll"]},
    )
    gpu = manifest.Variant("cuda", "base", layer)
    cuda = manifest.Backend(
        "cuda", "sample-cuda", "backend", "backend/stamp", "auto", Requirements(), [gpu], "cuda"
    )
    described = manifest.Manifest(
        name="sample",
        version="1",
        build="1",
        package="sample",
        directory="loader",
        arch="x86_64",
        features={},
        levels={"base": []},
        aliases={},
        common=manifest.Layer(),
        variants=[manifest.Variant("base", "base", manifest.Layer())],
        backends=[cuda],
        apis=for_system("windows"),
        parts=["linking"],
        check="check.py",
    )
    (site / "loader/manifest.py").write_bytes(described.source())


def test_crash_hang_missing_dll_and_cache(tmp_path):
    site = tmp_path / "site"
    install(site)
    drivers = Drivers(tmp_path / "python").add_windows_cuda()
    for path in PYTHON.iterdir():
        if path.is_file():
            shutil.copy(path, drivers.directory)
        else:
            (drivers.directory / path.name).symlink_to(path)

    def choice(cache, **env):
        code = "import json, sample; print(json.dumps(sample.loader.active.gpu_choice))"
        env |= {"PYTHONPATH": wine.path(site), "WHEELSET_CACHE": wine.path(tmp_path / cache)}
        command = wine.command(drivers.directory / "python.exe", "-c", code)
        return json.loads(user.run(*command, env=wine.variables() | env, timeout=120).stdout)

    drivers.fault("cuda", "crash")
    assert "access violation" in choice("a")["passed_over"]["cuda"]
    drivers.fault("cuda", "hang")
    assert "timed out" in choice("b", WHEELSET_TIMEOUT="3")["passed_over"]["cuda"]
    drivers.fault("cuda", "noise")
    assert "kernel.dll needs cudart64_13.dll" in choice("c")["passed_over"]["cuda"]
    shutil.copy(site / "cudart64_13.dll", site / "backend")
    assert choice("d")["chosen"] == "cuda"
    drivers.starts()
    assert choice("d")["chosen"] == "cuda"
    assert drivers.starts() == []
