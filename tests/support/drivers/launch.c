/* Launches one empty kernel through each API. Each function returns 0 if that worked. */
#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <vulkan/vulkan_core.h>

int cuda(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    int (*init)(unsigned) = dlsym(driver, "cuInit");
    int (*launch)(void) = dlsym(driver, "cuLaunchKernel");
    return !driver || !init || init(0) || launch();
}

int opencl(void) {
    const char *source = "kernel void k(void) {}";
    cl_platform_id platform;
    cl_device_id device;
    size_t one = 1;
    if (clGetPlatformIDs(1, &platform, 0)) return 1;
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, 0);
    cl_context context = clCreateContext(0, 1, &device, 0, 0, 0);
    cl_command_queue queue = clCreateCommandQueue(context, device, 0, 0);
    cl_program program = clCreateProgramWithSource(context, 1, &source, 0, 0);
    clBuildProgram(program, 1, &device, "", 0, 0);
    cl_kernel kernel = clCreateKernel(program, "k", 0);
    return clEnqueueNDRangeKernel(queue, kernel, 1, 0, &one, 0, 0, 0, 0) || clFinish(queue);
}

/* SPIR-V of `void main() {}` with a work group of one. */
static const uint32_t shader[] = {
    0x07230203, 0x10000, 0, 5, 0, 0x20011, 1, 0x3000e, 0, 1, 0x5000f, 5, 1, 0x6e69616d, 0,
    0x60010, 1, 17, 1, 1, 1, 0x20013, 2, 0x30021, 3, 2, 0x50036, 2, 1, 0, 3, 0x200f8, 4,
    0x100fd, 0x10038};
#define INFO(type, name, ...) &(Vk##type){VK_STRUCTURE_TYPE_##name, __VA_ARGS__}

int vulkan(void) {
    VkInstance instance;
    VkPhysicalDevice physical;
    VkDevice device;
    VkQueue queue;
    VkShaderModule module;
    VkPipelineLayout layout;
    VkPipeline pipeline;
    VkCommandPool pool;
    VkCommandBuffer commands;
    uint32_t count = 1;
    if (vkCreateInstance(INFO(InstanceCreateInfo, INSTANCE_CREATE_INFO), 0, &instance)) return 1;
    vkEnumeratePhysicalDevices(instance, &count, &physical);
    vkCreateDevice(physical, INFO(DeviceCreateInfo, DEVICE_CREATE_INFO, .queueCreateInfoCount = 1,
        .pQueueCreateInfos = INFO(DeviceQueueCreateInfo, DEVICE_QUEUE_CREATE_INFO, .queueCount = 1,
                                  .pQueuePriorities = &(float){1})), 0, &device);
    vkGetDeviceQueue(device, 0, 0, &queue);
    vkCreateShaderModule(device, INFO(ShaderModuleCreateInfo, SHADER_MODULE_CREATE_INFO,
                                      .codeSize = sizeof shader, .pCode = shader), 0, &module);
    vkCreatePipelineLayout(device, INFO(PipelineLayoutCreateInfo, PIPELINE_LAYOUT_CREATE_INFO), 0,
                           &layout);
    vkCreateComputePipelines(device, 0, 1, INFO(ComputePipelineCreateInfo,
        COMPUTE_PIPELINE_CREATE_INFO, .layout = layout,
        .stage = *INFO(PipelineShaderStageCreateInfo, PIPELINE_SHADER_STAGE_CREATE_INFO,
                       .stage = VK_SHADER_STAGE_COMPUTE_BIT, .module = module, .pName = "main")),
        0, &pipeline);
    vkCreateCommandPool(device, INFO(CommandPoolCreateInfo, COMMAND_POOL_CREATE_INFO), 0, &pool);
    vkAllocateCommandBuffers(device, INFO(CommandBufferAllocateInfo, COMMAND_BUFFER_ALLOCATE_INFO,
                                          .commandPool = pool, .commandBufferCount = 1), &commands);
    vkBeginCommandBuffer(commands, INFO(CommandBufferBeginInfo, COMMAND_BUFFER_BEGIN_INFO));
    vkCmdBindPipeline(commands, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline);
    vkCmdDispatch(commands, 1, 1, 1);
    vkEndCommandBuffer(commands);
    int status = vkQueueSubmit(queue, 1, INFO(SubmitInfo, SUBMIT_INFO, .commandBufferCount = 1,
                                              .pCommandBuffers = &commands), 0);
    return status || vkQueueWaitIdle(queue);
}
