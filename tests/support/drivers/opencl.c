/* libOpenCL.so.1, against the real header, with the answers of an Adreno 610: its platform says
   OpenCL 3.0, but the device is 2.0 and refuses later queries. An empty platform comes first. */
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl.h>
#include "fake.h"

static char empty_platform, real_platform, device_object;

static cl_int give(const void *data, size_t size, size_t room, void *value, size_t *used) {
    if (value && room < size) return CL_INVALID_VALUE;
    if (value) memcpy(value, data, size);
    if (used) *used = size;
    return CL_SUCCESS;
}
#define TEXT(text) give(text, sizeof text, room, value, used)
#define GIVE(type, ...) give((type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}), room, value, used)

cl_int clGetPlatformIDs(cl_uint room, cl_platform_id *platforms, cl_uint *count) {
    if (count) *count = 2;
    if (!platforms) return start("opencl");
    platforms[0] = (cl_platform_id)&empty_platform, platforms[1] = (cl_platform_id)&real_platform;
    return CL_SUCCESS;
}

cl_int clGetPlatformInfo(cl_platform_id platform, cl_platform_info name, size_t room, void *value,
                         size_t *used) {
    return name == CL_PLATFORM_VERSION ? TEXT("OpenCL 3.0 QUALCOMM") : CL_INVALID_VALUE;
}

cl_int clGetDeviceIDs(cl_platform_id platform, cl_device_type type, cl_uint room,
                      cl_device_id *devices, cl_uint *count) {
    if (platform == (cl_platform_id)&empty_platform) return CL_DEVICE_NOT_FOUND;
    if (devices) *devices = (cl_device_id)&device_object;
    if (count) *count = 1;
    return CL_SUCCESS;
}

cl_int clGetDeviceInfo(cl_device_id device, cl_device_info name, size_t room, void *value,
                       size_t *used) {
    switch (name) {
    case CL_DEVICE_NAME: return TEXT(NAME);
    case CL_DEVICE_VERSION: return TEXT("OpenCL 2.0 Adreno(TM) 610");
    case CL_DEVICE_EXTENSIONS: return TEXT("cl_khr_fp16 cl_khr_subgroups ");
    case CL_DEVICE_TYPE: return GIVE(cl_device_type, CL_DEVICE_TYPE_GPU);
    case CL_DEVICE_AVAILABLE: return GIVE(cl_bool, CL_TRUE);
    case CL_DEVICE_HOST_UNIFIED_MEMORY: return GIVE(cl_bool, INTEGRATED);
    case CL_DEVICE_GLOBAL_MEM_SIZE: return GIVE(cl_ulong, 1943857152);
    case CL_DEVICE_MAX_MEM_ALLOC_SIZE: return GIVE(cl_ulong, 485964288);
    case CL_DEVICE_LOCAL_MEM_SIZE: return GIVE(cl_ulong, 32768);
    case CL_DEVICE_MAX_WORK_GROUP_SIZE: return GIVE(size_t, 1024);
    case CL_DEVICE_MAX_WORK_ITEM_SIZES: return GIVE(size_t, 1024, 1024, 1024);
    }
    if (name >= CL_DEVICE_IL_VERSION) abort(); /* stricter than the device, to catch the query */
    return CL_INVALID_VALUE;
}
