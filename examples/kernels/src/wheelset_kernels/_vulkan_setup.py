"""Opens a Vulkan device with the features that its best `linear_i8` tiers need."""

from __future__ import annotations

from typing import Any

import vulkan as vk

VERSION_1_3 = vk.VK_MAKE_VERSION(1, 3, 0)
COOPMAT_EXTENSION = "VK_KHR_cooperative_matrix"
COOPMAT_FEATURES = {"cooperativeMatrix", "shaderInt8", "vulkanMemoryModel"}
COOPMAT_SHARED_BYTES = 24 * 1024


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
        dot = "shaderIntegerDotProduct" in features
        self.tiers = ["linear_coopmat"] * coopmat + ["linear_dot"] * dot

        enabled = []  # Kept in a list because a chain does not own its links.
        if dot:
            enabled.append(vk.VkPhysicalDeviceVulkan13Features(shaderIntegerDotProduct=1))
        if coopmat:
            enabled.append(vk.VkPhysicalDeviceVulkan12Features(shaderInt8=1, vulkanMemoryModel=1))
            enabled.append(vk.VkPhysicalDeviceCooperativeMatrixFeaturesKHR(cooperativeMatrix=1))
        for link, following in zip(enabled, enabled[1:]):
            link.pNext = vk.ffi.addressof(following)

        families = vk.vkGetPhysicalDeviceQueueFamilyProperties(self.physical)
        self.family = [bool(f.queueFlags & vk.VK_QUEUE_COMPUTE_BIT) for f in families].index(True)
        queue = vk.VkDeviceQueueCreateInfo(queueFamilyIndex=self.family, pQueuePriorities=[1.0])
        info = vk.VkDeviceCreateInfo(
            pNext=enabled[0] if enabled else None,
            pQueueCreateInfos=[queue],
            ppEnabledExtensionNames=[COOPMAT_EXTENSION] if coopmat else None,
        )
        self.device = vk.vkCreateDevice(self.physical, info, None)
        self.queue = vk.vkGetDeviceQueue(self.device, self.family, 0)

    def _fits_coopmat_kernel(self, description: Any) -> bool:
        int8, int32 = vk.VK_COMPONENT_TYPE_SINT8_KHR, vk.VK_COMPONENT_TYPE_SINT32_KHR
        wanted = 16, 16, 32, int8, int8, int32, int32, vk.VK_SCOPE_SUBGROUP_KHR, 0
        return (
            description.subgroup_sizes == (32,)
            and self.limits.maxComputeSharedMemorySize >= COOPMAT_SHARED_BYTES
            and wanted in self._matrix_shapes()
        )

    def _matrix_shapes(self) -> list[tuple[int, ...]]:
        # The package's own wrapper of this query leaves out the type tags that drivers may need.
        name = "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"
        query = vk.ffi.cast(
            f"PFN_{name}", vk.lib.vkGetInstanceProcAddr(self.instance, name.encode())
        )
        count = vk.ffi.new("uint32_t*")
        query(self.physical, count, vk.ffi.NULL)
        blanks = [vk.VkCooperativeMatrixPropertiesKHR()] * count[0]
        shapes = vk.ffi.new("VkCooperativeMatrixPropertiesKHR[]", blanks)
        query(self.physical, count, shapes)
        fields = "MSize NSize KSize AType BType CType ResultType scope saturatingAccumulation"
        return [tuple(getattr(shape, field) for field in fields.split()) for shape in shapes]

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
