"""Counting the kernels that a check launches. Metal has no interface for that."""

import json
import os
import re
import sys
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from wheelset.shipped.loader import cpu
from wheelset.steps.verify.runtimes import COMPILERS, Unavailable
from wheelset.system import files, host, process, resources

NEEDS = {
    "cuda": "that needs a C compiler, and CUPTI for this driver (NVIDIA's wheel or a toolkit)",
    "vulkan": "that needs a C compiler, and a Vulkan loader that takes VK_LAYER_PATH",
    "opencl": "that needs a C compiler, and an ICD loader with layers, such as ocl-icd 2.3",
}
"""The APIs that `counter.c` serves. ROCm's count is read from its log, if it writes one."""
LAYER = "VK_LAYER_WHEELSET_launches"

_FILE = "launches"
_ROCM_LAUNCH = re.compile(r"hip\w*Launch(?!Host)\w*: Returned hipSuccess")


def library(source: str, name: str, system: str) -> Path:
    """A shared library of this C source, compiled once for this machine. Raises `Unavailable`."""
    path = host.tools_directory() / "verify" / files.digest([source, host.platform()])[:16] / name
    if path.exists():
        return path
    compilers = COMPILERS if system == cpu.system() else ("x86_64-w64-mingw32-gcc",)
    compiler = next(filter(None, map(host.which, compilers)), None)
    if compiler is None:
        raise Unavailable(f"that needs a C compiler, and {compilers[0]} is not on PATH")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as directory:
        Path(directory, "source.c").write_text(source, encoding="utf-8")
        flags = ["-fPIC", f"-Wl,-soname,{name}", "-ldl"] if system == "linux" else []
        command = [compiler, "-shared", "-O1", "-w", "source.c", "-o", name, *flags]
        if (result := process.run(command, cwd=Path(directory), check=False)).returncode:
            raise Unavailable(f"{compiler} could not compile {name}: {result.tail(1)}")
        Path(directory, name).replace(path)
    return path


@cache
def counter() -> Path:
    """The counter's library, with its Vulkan layer manifest, `layer.json`, beside it."""
    source = (resources.BUILD_INPUTS / "launches" / "counter.c").read_text(encoding="utf-8")
    path = library(source, "counter.dll" if sys.platform == "win32" else "counter.so", cpu.system())
    layer = {
        "name": LAYER,
        "type": "GLOBAL",
        "library_path": str(path),
        "api_version": "1.4.0",
        "implementation_version": "1",
        "description": "Counts kernel launches for wheelset verify",
    }
    manifest = {"file_format_version": "1.1.0", "layer": layer}
    files.write(path.with_name("layer.json"), json.dumps(manifest).encode())
    return path


def env(api: str, directory: Path, cupti: Path | None, loader: str) -> dict[str, str]:
    """The variables that make a run count into `directory`. The loader's self-test is left out."""
    log = str(directory / _FILE)
    if api == "rocm":
        return {"AMD_LOG_LEVEL": "3", "AMD_LOG_MASK": "1", "AMD_LOG_LEVEL_FILE": log}
    if api not in NEEDS:
        return {}
    path = counter()
    of_api = {
        "cuda": {"CUDA_INJECTION64_PATH": str(path), "WHEELSET_VERIFY_CUPTI": str(cupti or "")},
        "vulkan": {"VK_LAYER_PATH": str(path.parent), "VK_INSTANCE_LAYERS": LAYER},
        "opencl": {"OPENCL_LAYERS": str(path)},
    }
    self_test = f"_WHEELSET_SELF_TEST{loader.upper()}"
    return of_api[api] | {"WHEELSET_VERIFY_LAUNCHES": log, "WHEELSET_VERIFY_SELF_TEST": self_test}


def read(directory: Path) -> int | None:
    """How many kernels a run launched; None if nothing was counting."""
    if (directory / _FILE).exists():
        return (directory / _FILE).read_bytes().count(b"k")
    logs = "".join(path.read_text(errors="replace") for path in directory.glob(f"{_FILE}_*"))
    return len(_ROCM_LAUNCH.findall(logs)) if ": Returned hip" in logs else None


def cupti_requirement(driver: str) -> str:
    """NVIDIA's newest wheel of CUPTI that a driver for this CUDA version supports."""
    major, minor = map(int, driver.split(".")[:2])
    return f"nvidia-cuda-cupti{f'-cu{major}' if major < 13 else ''}>={major},<{major}.{minor + 1}"


def find_cupti(driver: str, sites: Sequence[Path]) -> Path | None:
    """CUPTI's library in NVIDIA's wheel or in a toolkit."""
    major = driver.partition(".")[0]
    name = "cupti64_*.dll" if sys.platform == "win32" else f"libcupti.so.{major}"
    toolkit = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH") or "/usr/local/cuda"
    for root in [*(site / "nvidia" for site in [*sites, *map(Path, sys.path)]), Path(toolkit)]:
        for pattern in ("*", "*/*", "*/*/*"):
            if found := next(root.glob(f"{pattern}/{name}"), None):
                return found
    return None
