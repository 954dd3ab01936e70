/* libcuda.so.1. With REAL_HEADER, the toolkit's cuda.h checks these signatures and numbers. */
#include "fake.h"

#ifdef REAL_HEADER
#include <cuda.h>
#define IS(name) CU_DEVICE_ATTRIBUTE_##name
enum {
    THREADS = IS(MAX_THREADS_PER_BLOCK), GRID_X = IS(MAX_GRID_DIM_X), GRID_Y = IS(MAX_GRID_DIM_Y),
    GRID_Z = IS(MAX_GRID_DIM_Z), WARP = IS(WARP_SIZE), MODE = IS(COMPUTE_MODE),
    MAJOR = IS(COMPUTE_CAPABILITY_MAJOR), MINOR = IS(COMPUTE_CAPABILITY_MINOR),
    ON_CHIP = CU_DEVICE_ATTRIBUTE_INTEGRATED
};
#else
typedef int CUresult, CUdevice, CUdevice_attribute;
enum { THREADS = 1, GRID_X = 5, GRID_Y, GRID_Z, WARP = 10, ON_CHIP = 18, MODE = 20, MAJOR = 75, MINOR };
#endif

#ifndef _WIN32
#include <dlfcn.h>
#endif

static pid_t initialised_in;
void (*fake_subscriber)(void *user, int domain, int id, void *call);

/* It computes nothing, and so takes no arguments. */
CUresult fake_launch(void) __asm__("cuLaunchKernel");
CUresult fake_launch(void) {
    CUresult status = initialised_in ? 0 : 3;
    struct { int site; const char *name; void *parameters, *status; } call = {
        0, "cuLaunchKernel", NULL, &status};
    for (; fake_subscriber && call.site < 2; call.site++) fake_subscriber(NULL, 1, 307, &call);
    return status;
}

CUresult cuInit(unsigned flags) {
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    int fault = start("cuda");
    if (fault) return fault;
    if (visible && *visible != '0') return 100;
    if (initialised_in && initialised_in != getpid()) return 3; /* as the real one, after a fork */
    initialised_in = getpid();
#ifndef _WIN32
    if (getenv("CUDA_INJECTION64_PATH")) {
        void *tool = dlopen(getenv("CUDA_INJECTION64_PATH"), RTLD_NOW);
        ((int (*)(void))dlsym(tool, "InitializeInjection"))();
    }
#endif
    return 0;
}

CUresult cuDriverGetVersion(int *version) { return *version = DRIVER, 0; }
CUresult cuDeviceGetCount(int *count) { return *count = COUNT, initialised_in ? 0 : 3; }
CUresult cuDeviceGet(CUdevice *device, int index) { return *device = 40 + index, 0; }
CUresult cuDeviceGetName(char *name, int size, CUdevice device) {
    return snprintf(name, size, "%s", NAME), 0;
}
/* Each further device is larger. */
CUresult cuDeviceTotalMem_v2(size_t *bytes, CUdevice device) {
    return *bytes = (size_t)MEMORY * (device - 39), 0;
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device) {
    switch ((int)attribute) {
    case THREADS: return *value = 1024, 0;
    case GRID_X: return *value = INT32_MAX, 0;
    case GRID_Y: case GRID_Z: return *value = 65535, 0;
    case WARP: return *value = 32, 0;
    case ON_CHIP: return *value = INTEGRATED, 0;
    case MODE: return *value = COMPUTE_MODE, 0;
    case MAJOR: return *value = CAPABILITY / 10, 0;
    case MINOR: return *value = CAPABILITY % 10, 0;
    }
    return 1;
}
