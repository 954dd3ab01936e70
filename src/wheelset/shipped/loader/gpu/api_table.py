"""The GPU APIs, from most to least preferred. Each has a probe in `apis`, under the same name."""

from __future__ import annotations


class Api:
    """A dataclass would take too long to import."""

    def __init__(
        self,
        libraries: dict[str, tuple[str, ...]],
        variables: tuple[str, ...],
        *,
        roots: tuple[str, ...] = (),
        nodes: tuple[str, ...] = (),
        has_icds: bool = False,
        has_architectures: bool = False,
        binding: str | None = None,
    ) -> None:
        self.libraries = libraries
        """For each system, the names of the driver's library, newest first."""
        self.variables = variables
        """How the names of the environment variables that steer its drivers begin."""
        self.roots = roots
        """Installations that the dynamic linker may not know. `$NAME` is a variable."""
        self.nodes = nodes
        """On Linux, no device works without one of these."""
        self.has_icds = has_icds
        """Whether the library only loads the vendors' installable client drivers."""
        self.has_architectures = has_architectures
        """Whether code is built for named chips and a driver version, not for an API version."""
        self.binding = binding
        """The Python package that `verify` and `doctor` cross-check the probe with."""


APIS = {
    # `libcuda.so` is left out on purpose: that name is often the toolkit's stub.
    "cuda": Api(
        {"linux": ("libcuda.so.1",), "windows": ("nvcuda.dll",)},
        ("CUDA_", "NVIDIA_", "__NV_"),
        has_architectures=True,
        binding="cupy",
    ),
    "rocm": Api(
        {
            "linux": ("libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so.5"),
            "windows": ("amdhip64_7.dll", "amdhip64_6.dll", "amdhip64.dll"),
        },
        ("HIP_", "ROCR_", "ROCM_", "HSA_", "GPU_", "AMD_"),
        roots=("$ROCM_PATH", "/opt/rocm"),
        nodes=("/dev/kfd", "/dev/dxg"),
        has_architectures=True,
        binding="cupy",
    ),
    "metal": Api(
        {"macos": ("/System/Library/Frameworks/Metal.framework/Metal",)}, ("MTL_", "METAL_")
    ),
    "vulkan": Api(
        {"linux": ("libvulkan.so.1",), "windows": ("vulkan-1.dll",)},
        ("VK_", "__VK_", "MESA_", "DRI_PRIME", "RADV_", "ANV_", "LP_", "GALLIUM_"),
        has_icds=True,
        binding="vulkan",
    ),
    "opencl": Api(
        {"linux": ("libOpenCL.so.1", "libOpenCL.so"), "windows": ("OpenCL.dll",)},
        ("OCL_", "OPENCL_", "POCL_", "RUSTICL_", "OCLGRIND_", "ZE_"),
        has_icds=True,
        binding="pyopencl",
    ),
}


def api_of(backend: str) -> str:
    """The API of a backend. A project's own entry is named after one, as in `cuda-12`."""
    return backend.partition("-")[0]
