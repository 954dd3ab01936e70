"""Giving a Windows CI runner the software drivers for Vulkan and OpenCL.

Jobs there run elevated, and the Khronos loaders then ignore their environment variables. So the
drivers and the launch counter go into the registry, which only a throwaway machine should allow.
"""

import os
import sys
from collections.abc import Collection
from pathlib import Path

from wheelset.steps.verify import launches
from wheelset.system import conda, files, host

# The conda-forge packages, the loader's DLL, the driver's file, and the keys of drivers and layers.
_DRIVERS = {
    "vulkan": (
        ["mesa-lavapipe", "libvulkan-loader"],
        "vulkan-1.dll",
        "lvp_icd*.json",
        (r"Vulkan\Drivers", r"Vulkan\ExplicitLayers"),
    ),
    "opencl": (
        ["pocl-cpu", "khronos-opencl-icd-loader"],
        "OpenCL.dll",
        "pocl.dll",
        (r"OpenCL\Vendors", r"OpenCL\Layers"),
    ),
}


def install(apis: Collection[str]) -> None:
    """Does nothing except on GitHub's own Windows runners."""
    if sys.platform == "win32" and os.environ.get("RUNNER_ENVIRONMENT") == "github-hosted":
        import winreg

        for api in _DRIVERS.keys() & set(apis):
            packages, loader, driver, keys = _DRIVERS[api]
            directory = host.tools_directory() / f"{api}-driver"
            conda.fetch("win-64", packages, directory)
            installed = Path(os.environ["SYSTEMROOT"], "System32", loader)
            if not installed.exists():
                files.copy(next(directory.rglob(loader)), installed)
            counter = launches.counter()
            layer = counter.with_name("layer.json") if api == "vulkan" else counter
            for key, path in zip(keys, [next(directory.rglob(driver)), layer], strict=True):
                with winreg.CreateKey(winreg.HKEY_LOCAL_MACHINE, rf"SOFTWARE\Khronos\{key}") as at:
                    winreg.SetValueEx(at, str(path), 0, winreg.REG_DWORD, 0)
