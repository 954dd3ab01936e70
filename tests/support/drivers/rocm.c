/* libamdhip64.so. The structures follow hip_runtime_api.h, before HIP 6 and since. */
#include "fake.h"

typedef struct {
    char name[256];
    size_t totalGlobalMem, sharedMemPerBlock;
    int regsPerBlock, warpSize, maxThreadsPerBlock, maxThreadsDim[3], maxGridSize[3];
    int clockRate, memoryClockRate, memoryBusWidth;
    size_t totalConstMem;
    int major, minor, multiProcessorCount, l2CacheSize, maxThreadsPerMultiProcessor, computeMode;
    int clockInstructionRate, arch, concurrentKernels, pciDomainID, pciBusID, pciDeviceID;
    size_t maxSharedMemoryPerMultiProcessor;
    int isMultiGpuBoard, canMapHostMemory, gcnArch;
    char gcnArchName[256];
    int integrated;
} Old;

typedef struct {
    char name[256], uuid[16], luid[8];
    unsigned luidDeviceNodeMask;
    size_t totalGlobalMem, sharedMemPerBlock;
    int regsPerBlock, warpSize;
    size_t memPitch;
    int maxThreadsPerBlock, maxThreadsDim[3], maxGridSize[3], clockRate;
    size_t totalConstMem;
    int major, minor;
    size_t textureAlignment, texturePitchAlignment;
    int deviceOverlap, multiProcessorCount, kernelExecTimeoutEnabled, integrated;
    int unread[95], reserved[63], hipReserved[32];
    char gcnArchName[256];
} New;

#define DEVICE { \
    .name = NAME, .gcnArchName = ARCHITECTURE, .totalGlobalMem = MEMORY, .integrated = INTEGRATED, \
    .sharedMemPerBlock = 65536, .regsPerBlock = 32768, .warpSize = 32, .maxThreadsPerBlock = 1024, \
    .maxThreadsDim = {1024, 512, 256}, .maxGridSize = {INT32_MAX, 65536, 65535}, \
    .multiProcessorCount = 16}

int hipGetDeviceCount(int *count) { return *count = 1, start("rocm"); }
int hipRuntimeGetVersion(int *version) { return *version = MAJOR * 10000000 + 241134, 0; }
int hipGetDeviceProperties(Old *properties, int index) { return *properties = (Old)DEVICE, 0; }
#if MAJOR >= 6
int hipGetDevicePropertiesR0600(New *properties, int index) { return *properties = (New)DEVICE, 0; }
#endif
