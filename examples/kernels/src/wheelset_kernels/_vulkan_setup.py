"""Opens a Vulkan device with the features that its best `linear_i8` tiers need."""

from __future__ import annotations

import struct
from typing import Any

import vulkan as vk

from ._device import TILES

VERSION_1_3 = vk.VK_MAKE_VERSION(1, 3, 0)
COOPMAT_EXTENSION = "VK_KHR_cooperative_matrix"
COOPMAT_FEATURES = {"cooperativeMatrix", "shaderInt8", "vulkanMemoryModel"}
COOPMAT_SHARED_BYTES = 24 * 1024
INT8_TO_INT32 = 2 * (vk.VK_COMPONENT_TYPE_SINT8_KHR,) + 2 * (vk.VK_COMPONENT_TYPE_SINT32_KHR,)

# The `vulkan` package is older than this extension, so its structures are packed by hand.
COOPMAT2_EXTENSION = "VK_NV_cooperative_matrix2"
COOPMAT2_FEATURES_TYPE, FLEXIBLE_DIMENSIONS_TYPE = 1000593000, 1000593001
COOPMAT2_FEATURES = {  # Each member of the structure, and whether the kernel needs it.
    "cooperativeMatrixWorkgroupScope": True,
    "cooperativeMatrixFlexibleDimensions": True,
    "cooperativeMatrixReductions": False,
    "cooperativeMatrixConversions": False,
    "cooperativeMatrixPerElementOperations": True,
    "cooperativeMatrixTensorAddressing": True,
    "cooperativeMatrixBlockLoads": False,
}
COOPMAT2_THREADS = 256


class Context:
    """A logical device, its compute queue, and the tiers that it can run, best first."""

    def __init__(self, description: Any) -> None:
        application = vk.VkApplicationInfo(apiVersion=VERSION_1_3)
        self.instance = vk.vkCreateInstance(
            vk.VkInstanceCreateInfo(pApplicationInfo=application), None
        )
        self.physical = vk.vkEnumeratePhysicalDevices(self.instance)[description.index]
        self._properties = vk.vkGetPhysicalDeviceProperties(self.physical)  # It owns `limits`.
        self.limits = self._properties.limits
        self.memory = vk.vkGetPhysicalDeviceMemoryProperties(self.physical)

        features = description.features if self._properties.apiVersion >= VERSION_1_3 else set()
        coopmat = COOPMAT_FEATURES.issubset(features) and self._fits_coopmat_kernel(description)
        coopmat2 = coopmat and self._fits_coopmat2_kernel(features)
        dot = "shaderIntegerDotProduct" in features
        runs = {"linear_coopmat2": coopmat2, "linear_coopmat": coopmat, "linear_dot": dot}
        self.tiers = [tier for tier in runs if runs[tier]]

        enabled = []  # Kept in a list because a chain does not own its links.
        if self.tiers:  # They are SPIR-V 1.6, whose way to give a block's size needs maintenance4.
            newer = vk.VkPhysicalDeviceVulkan13Features(shaderIntegerDotProduct=dot, maintenance4=1)
            enabled.append(newer)
        if coopmat:
            enabled.append(vk.VkPhysicalDeviceVulkan12Features(shaderInt8=1, vulkanMemoryModel=1))
            enabled.append(vk.VkPhysicalDeviceCooperativeMatrixFeaturesKHR(cooperativeMatrix=1))
        for link, following in zip(enabled, enabled[1:]):
            link.pNext = vk.ffi.addressof(following)
        if coopmat2:
            packed = struct.pack("IP7I", COOPMAT2_FEATURES_TYPE, 0, *COOPMAT2_FEATURES.values())
            last_link = enabled[-1].pNext = vk.ffi.new("char[]", packed)  # noqa: F841

        families = vk.vkGetPhysicalDeviceQueueFamilyProperties(self.physical)
        self.family = [bool(f.queueFlags & vk.VK_QUEUE_COMPUTE_BIT) for f in families].index(True)
        queue = vk.VkDeviceQueueCreateInfo(queueFamilyIndex=self.family, pQueuePriorities=[1.0])
        info = vk.VkDeviceCreateInfo(
            pNext=enabled[0] if enabled else None,
            pQueueCreateInfos=[queue],
            ppEnabledExtensionNames=[COOPMAT_EXTENSION] * coopmat + [COOPMAT2_EXTENSION] * coopmat2
            or None,
        )
        self.device = vk.vkCreateDevice(self.physical, info, None)
        self.queue = vk.vkGetDeviceQueue(self.device, self.family, 0)

    def _fits_coopmat_kernel(self, description: Any) -> bool:
        kind = vk.VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR
        wanted = 16, 16, 32, *INT8_TO_INT32, False, vk.VK_SCOPE_SUBGROUP_KHR
        return (
            description.subgroup_sizes == (32,)
            and self.limits.maxComputeSharedMemorySize >= COOPMAT_SHARED_BYTES
            and wanted in self._matrix_shapes("PropertiesKHR", kind, 9)
        )

    def _fits_coopmat2_kernel(self, features: frozenset[str]) -> bool:
        if any(needed and name not in features for name, needed in COOPMAT2_FEATURES.items()):
            return False
        side = TILES["linear_coopmat2"][0]
        wanted = [*INT8_TO_INT32, False, vk.VK_SCOPE_WORKGROUP_KHR, COOPMAT2_THREADS]
        steps = self._matrix_shapes("FlexibleDimensionsPropertiesNV", FLEXIBLE_DIMENSIONS_TYPE, 10)
        return any(
            rest == wanted and not (side % m or side % n or side % k) for m, n, k, *rest in steps
        )

    def _matrix_shapes(self, query: str, kind: int, members: int) -> list[tuple[int, ...]]:
        """The answers to a query whose structures hold only 32-bit members."""
        name = f"vkGetPhysicalDeviceCooperativeMatrix{query}".encode()
        address = vk.lib.vkGetInstanceProcAddr(self.instance, name)
        function = vk.ffi.cast("int(*)(void*, uint32_t*, void*)", address)
        layout, count = struct.Struct(f"IP{members}I0P"), vk.ffi.new("uint32_t*")
        function(self.physical, count, vk.ffi.NULL)
        answers = bytearray(layout.pack(kind, 0, *[0] * members) * count[0])
        function(self.physical, count, vk.ffi.from_buffer(answers))
        return [answer[2:] for answer in layout.iter_unpack(answers)]

    def create_buffer(self, size: int, *choices: int) -> tuple[Any, Any]:
        """Return a buffer and its memory, with the first choice of property flags that exists."""
        usage = (
            vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
            | vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT
            | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT
        )
        buffer = memory = vk.ffi.NULL
        try:
            buffer = vk.vkCreateBuffer(
                self.device, vk.VkBufferCreateInfo(size=size, usage=usage), None
            )
            needs = vk.vkGetBufferMemoryRequirements(self.device, buffer)
            kind = next(
                index
                for flags in choices
                for index in range(self.memory.memoryTypeCount)
                if needs.memoryTypeBits >> index & 1
                and self.memory.memoryTypes[index].propertyFlags & flags == flags
            )
            info = vk.VkMemoryAllocateInfo(allocationSize=needs.size, memoryTypeIndex=kind)
            memory = vk.vkAllocateMemory(self.device, info, None)
            vk.vkBindBufferMemory(self.device, buffer, memory, 0)
        except (vk.VkErrorOutOfDeviceMemory, vk.VkErrorOutOfHostMemory, vk.VkErrorTooManyObjects):
            self.destroy_buffer(buffer, memory)
            raise MemoryError(f"vulkan could not allocate {size} bytes") from None
        return buffer, memory

    def destroy_buffer(self, buffer: Any, memory: Any) -> None:
        """Free what `create_buffer` made. The device must have finished with it."""
        vk.vkDestroyBuffer(self.device, buffer, None)
        vk.vkFreeMemory(self.device, memory, None)
