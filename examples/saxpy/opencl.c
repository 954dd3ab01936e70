#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <string.h>

static const char *source =
    "kernel void saxpy(float a, global const float *x, global float *y) {"
    "    size_t i = get_global_id(0);"
    "    y[i] += a * x[i];"
    "}";
static cl_context context;
static cl_command_queue queue;
static cl_kernel kernel;

/* The device with this name or, without a name, the first. */
static cl_device_id find(const char *wanted) {
    cl_platform_id platforms[16];
    cl_uint platform_count = 0;
    clGetPlatformIDs(16, platforms, &platform_count);
    for (cl_uint p = 0; p < platform_count && p < 16; p++) {
        cl_device_id devices[16];
        cl_uint device_count = 0;
        clGetDeviceIDs(platforms[p], CL_DEVICE_TYPE_ALL, 16, devices, &device_count);
        for (cl_uint d = 0; d < device_count && d < 16; d++) {
            char name[1024] = "";
            clGetDeviceInfo(devices[d], CL_DEVICE_NAME, sizeof name, name, NULL);
            if (!wanted || strstr(name, wanted)) return devices[d];
        }
    }
    return NULL;
}

static cl_int start(cl_device_id device) {
    cl_int error = device ? CL_SUCCESS : CL_DEVICE_NOT_FOUND;
    cl_program program = NULL;
    if (!error) context = clCreateContext(NULL, 1, &device, NULL, NULL, &error);
    if (!error) queue = clCreateCommandQueue(context, device, 0, &error);
    if (!error) program = clCreateProgramWithSource(context, 1, &source, NULL, &error);
    if (!error) error = clBuildProgram(program, 1, &device, "", NULL, NULL);
    if (!error) kernel = clCreateKernel(program, "saxpy", &error);
    return error;
}

int saxpy(float a, const float *x, float *y, size_t count, const char *device) {
    cl_int error = kernel ? CL_SUCCESS : start(find(device));
    size_t size = count * sizeof(float);
    cl_mem xs = NULL, ys = NULL;
    if (!error) xs = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, size, (void *)x, &error);
    if (!error) ys = clCreateBuffer(context, CL_MEM_COPY_HOST_PTR, size, y, &error);
    if (!error) error = clSetKernelArg(kernel, 0, sizeof a, &a);
    if (!error) error = clSetKernelArg(kernel, 1, sizeof xs, &xs);
    if (!error) error = clSetKernelArg(kernel, 2, sizeof ys, &ys);
    if (!error) error = clEnqueueNDRangeKernel(queue, kernel, 1, NULL, &count, NULL, 0, NULL, NULL);
    if (!error) error = clEnqueueReadBuffer(queue, ys, CL_TRUE, 0, size, y, 0, NULL, NULL);
    if (xs) clReleaseMemObject(xs);
    if (ys) clReleaseMemObject(ys);
    return error;
}
