/* libvulkan.so.1, against the real header. It aborts on what its version may not be asked. */
#include <vulkan/vulkan_core.h>
#include "fake.h"

static char instance_object, device_object;

VkResult vkEnumerateInstanceVersion(uint32_t *version) { return *version = VK_API_VERSION_1_3, 0; }

VkResult vkCreateInstance(const VkInstanceCreateInfo *info, const VkAllocationCallbacks *allocator,
                          VkInstance *instance) {
    if (info->sType != VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO) abort();
    if (info->pApplicationInfo->apiVersion != VK_API_VERSION_1_3) abort();
    return *instance = (VkInstance)&instance_object, start("vulkan");
}

VkResult vkEnumeratePhysicalDevices(VkInstance instance, uint32_t *count, VkPhysicalDevice *devices) {
    if (devices) *devices = (VkPhysicalDevice)&device_object;
    return *count = 1, VK_SUCCESS;
}

void vkGetPhysicalDeviceProperties(VkPhysicalDevice device, VkPhysicalDeviceProperties *found) {
    *found = (VkPhysicalDeviceProperties){
        .apiVersion = VK_MAKE_API_VERSION(0, 1, MINOR, 7), .deviceType = TYPE, .deviceName = NAME,
        .limits = {.maxStorageBufferRange = UINT32_MAX, .maxComputeSharedMemorySize = 65536,
                   .maxComputeWorkGroupCount = {INT32_MAX, 65535, 65534},
                   .minStorageBufferOffsetAlignment = 4, .nonCoherentAtomSize = 64}};
}

void vkGetPhysicalDeviceFeatures(VkPhysicalDevice device, VkPhysicalDeviceFeatures *found) {
    *found = (VkPhysicalDeviceFeatures){.shaderInt16 = VK_TRUE};
}

void vkGetPhysicalDeviceFeatures2(VkPhysicalDevice device, VkPhysicalDeviceFeatures2 *found) {
    if (MINOR < 1 || found->sType != VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2) abort();
    for (VkBaseOutStructure *next = found->pNext; next; next = next->pNext) {
        if (next->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_16BIT_STORAGE_FEATURES)
            ((VkPhysicalDevice16BitStorageFeatures *)next)->storageBuffer16BitAccess = VK_TRUE;
        else if (next->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES && MINOR >= 2)
            ((VkPhysicalDeviceVulkan12Features *)next)->shaderInt8 = VK_TRUE;
        else if (next->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_3_FEATURES && MINOR >= 3)
            ((VkPhysicalDeviceVulkan13Features *)next)->shaderIntegerDotProduct = VK_TRUE;
        else if (next->sType != VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES || MINOR < 2)
            abort();
    }
}

void vkGetPhysicalDeviceProperties2(VkPhysicalDevice device, VkPhysicalDeviceProperties2 *found) {
    if (MINOR < 1 || found->sType != VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2) abort();
    for (VkBaseOutStructure *next = found->pNext; next; next = next->pNext) {
        if (next->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES) {
            VkPhysicalDeviceSubgroupProperties *subgroup = (void *)next;
            subgroup->subgroupSize = SUBGROUP;
            subgroup->supportedStages = VK_SHADER_STAGE_COMPUTE_BIT;
            subgroup->supportedOperations = VK_SUBGROUP_FEATURE_CLUSTERED_BIT;
        } else if (next->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES) {
            ((VkPhysicalDeviceMaintenance3Properties *)next)->maxMemoryAllocationSize = MEMORY / 2;
        } else if (next->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_DRIVER_PROPERTIES) {
            strcpy(((VkPhysicalDeviceDriverProperties *)next)->driverName, "fake");
            strcpy(((VkPhysicalDeviceDriverProperties *)next)->driverInfo, "1.0");
        }
    }
}

VkResult vkEnumerateDeviceExtensionProperties(VkPhysicalDevice device, const char *layer,
                                              uint32_t *count, VkExtensionProperties *found) {
    if (found) found[0] = (VkExtensionProperties){"VK_KHR_swapchain", 70};
    if (found) found[1] = (VkExtensionProperties){"VK_KHR_16bit_storage", 1};
    return *count = 2, VK_SUCCESS;
}

void vkGetPhysicalDeviceMemoryProperties(VkPhysicalDevice device, VkPhysicalDeviceMemoryProperties *found) {
    *found = (VkPhysicalDeviceMemoryProperties){
        .memoryHeapCount = 2,
        .memoryHeaps = {{4 * MEMORY, 0}, {MEMORY, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}}};
}

void vkGetPhysicalDeviceQueueFamilyProperties(VkPhysicalDevice device, uint32_t *count,
                                              VkQueueFamilyProperties *found) {
    if (found) found[0].queueFlags = VK_QUEUE_TRANSFER_BIT, found[1].queueFlags = VK_QUEUE_COMPUTE_BIT;
    *count = 2;
}
