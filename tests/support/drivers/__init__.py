"""Fake GPU drivers: C libraries with the real ones' interfaces, found as the real ones are.

    drivers = Drivers(tmp_path / "drivers").add("cuda", capability=86)
    run(python, "-c", "import package", env=drivers.env)

They answer the loader's probes and compute nothing. `env` also hides this machine's own drivers.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SOURCES = Path(__file__).parent
GIB = 1 << 30
CUDA_HEADER = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include", "cuda.h")

LIBRARIES = {
    "cuda": "libcuda.so.1",
    "rocm": "libamdhip64.so.{major}",
    "metal": "Metal",
    "vulkan": "libvulkan.so.1",
    "opencl": "libOpenCL.so.1",
}
HEADERS = {"vulkan": "vulkan/vulkan_core.h", "opencl": "CL/cl.h"}

# Each is a macro of the driver's source, and a keyword of `add`.
DEFAULTS = {
    "cuda": {
        "name": "Fake H100",
        "capability": 90,
        "driver": 13000,
        "memory": 80 * GIB,
        "count": 1,
        "integrated": 0,
        "compute_mode": 0,
    },
    "rocm": {
        "name": "Fake Radeon",
        "architecture": "gfx1030",
        "major": 6,
        "memory": 16 * GIB,
        "integrated": 0,
    },
    "metal": {"name": "Fake M2", "apple_family": 8, "memory": 16 * GIB},
    "vulkan": {"name": "Fake RX 6600 XT", "type": 2, "minor": 3, "subgroup": 64, "memory": 8 * GIB},
    "opencl": {"name": "QUALCOMM Adreno(TM) 610", "integrated": 1},
}


def launching_check(directory):
    """A check for the sample, which launches one kernel if a backend was chosen."""
    if not all(Path("/usr/include", header).exists() for header in HEADERS.values()):
        pytest.skip(f"needs {HEADERS['vulkan']} and {HEADERS['opencl']}")
    library = Path(directory, "launch.so")
    flags = ["-shared", "-fPIC", "-lOpenCL", "-lvulkan", "-o", library]
    subprocess.run(["cc", SOURCES / "launch.c", *flags], check=True)
    return f"""\
import ctypes, sample
from sample import _wheelset

def check():
    if _wheelset.gpu():
        assert ctypes.CDLL({str(library)!r})[_wheelset.gpu()]() == 0
    return {{"total": [sample.total(width) for width in (0, 1, 5, 10, 97, 512)]}}
"""


class Drivers:
    """A directory of drivers, at first empty."""

    def __init__(self, directory):
        if sys.platform != "linux" or not shutil.which("cc"):
            pytest.skip("fake drivers need Linux and a C compiler")
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)

    @property
    def env(self):
        nowhere = str(self.directory / "nowhere")
        return {
            "LD_LIBRARY_PATH": str(self.directory),
            "VK_DRIVER_FILES": nowhere,
            "OCL_ICD_VENDORS": nowhere,
        }

    def add(self, api, **device):
        """Install a driver, or replace it, for a device that differs so from DEFAULTS."""
        if api in HEADERS and not Path("/usr/include", HEADERS[api]).exists():
            pytest.skip(f"the fake {api} driver needs {HEADERS[api]}")
        assert device.keys() <= DEFAULTS[api].keys()
        flags = self._macros(api, device)
        if api == "cuda" and CUDA_HEADER.exists():
            flags += ["-DREAL_HEADER", f"-I{CUDA_HEADER.parent}"]
        library = self.directory / LIBRARIES[api].format(**DEFAULTS[api] | device)
        flags += [f"-Wl,-soname,{library.name}"]
        source = SOURCES / f"{api}.c"
        subprocess.run(["cc", "-shared", "-fPIC", *flags, source, "-o", library], check=True)
        return self

    def add_cupti(self):
        """Let `verify` count the fake CUDA driver's launches. Returns the variables for that."""
        library = self.directory / "nvidia" / "cu13" / "lib" / "libcupti.so.13"
        library.parent.mkdir(parents=True)
        subprocess.run(["cc", "-shared", "-fPIC", SOURCES / "cupti.c", "-o", library], check=True)
        return self.env | {"PYTHONPATH": str(self.directory)}

    def add_windows_cuda(self):
        """Install nvcuda.dll, for a python.exe in this directory under Wine."""
        command = ["x86_64-w64-mingw32-gcc", "-shared", *self._macros("cuda", {})]
        subprocess.run(
            [*command, SOURCES / "cuda.c", "-o", self.directory / "nvcuda.dll"], check=True
        )
        return self

    def _macros(self, api, device):
        macros = DEFAULTS[api] | device | {"directory": str(self.directory)}
        return [f"-D{key.upper()}={json.dumps(value)}" for key, value in macros.items()]

    def fault(self, api, fault):
        """From now on: `crash`, `exit`, `hang`, `daemon`, `noise`, a status to return, or None."""
        (self.directory / f"{api}.fault").write_text(str(fault or ""))
        return self

    def starts(self):
        """The API and process of each initialisation since the last call."""
        log = self.directory / "starts"
        lines = log.read_text().splitlines() if log.exists() else []
        log.unlink(missing_ok=True)
        return [(api, int(pid)) for api, pid in map(str.split, lines)]
