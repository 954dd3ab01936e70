/* Counts the kernels that a process launches. `wheelset verify` compiles it, and each driver loads
   it through its own interface for tools: as a Vulkan layer, an OpenCL layer or a CUDA injection
   library. It needs none of their headers, so the few structures that it reads are declared here.

   It appends to the file that WHEELSET_VERIFY_LAUNCHES names: `r` once it is ready to count, and
   `k` for each kernel. With WHEELSET_VERIFY_HARDWARE, kernels on a software device do not count. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#include <windows.h>
#define EXPORT __declspec(dllexport)
#define dlopen(path, flags) LoadLibraryExA(path, NULL, LOAD_WITH_ALTERED_SEARCH_PATH)
#define dlsym GetProcAddress
#else
#include <dlfcn.h>
#define EXPORT __attribute__((visibility("default")))
#endif

#define LENGTH(array) (sizeof(array) / sizeof *(array))

/* Every function that is passed through takes only integers and pointers. */
typedef uintptr_t Word;
typedef int32_t (*Function)(Word, Word, Word, Word, Word, Word, Word, Word, Word);
#define PARAMETERS Word a, Word b, Word c, Word d, Word e, Word f, Word g, Word h, Word i
#define ARGUMENTS a, b, c, d, e, f, g, h, i

static void record(char event, unsigned count) {
    const char *path = getenv("WHEELSET_VERIFY_LAUNCHES");
    const char *self_test = getenv("WHEELSET_VERIFY_SELF_TEST");
    if (!path || (event == 'k' && self_test && getenv(self_test))) return;
    FILE *file = fopen(path, "ab");
    if (!file) return;
    while (count--) fputc(event, file);
    fclose(file);
}

static int counts(int is_software) { return !(is_software && getenv("WHEELSET_VERIFY_HARDWARE")); }

/* CUDA: CUPTI calls back before and after each call of the driver. */

typedef struct {
    int is_exit;
    const char *function;
    const void *parameters;
    const int *status;
} CuptiCall;

static void on_cuda_call(void *user, int domain, uint32_t id, const CuptiCall *call) {
    int is_launch = !strncmp(call->function, "cuLaunch", 8) && !strstr(call->function, "HostFunc");
    if (call->is_exit && (is_launch || !strncmp(call->function, "cuGraphLaunch", 13)))
        if (*call->status == 0) record('k', 1);
}

EXPORT int InitializeInjection(void) {
    enum { DRIVER_API = 1 };
    const char *path = getenv("WHEELSET_VERIFY_CUPTI");
    void *cupti = path && *path ? dlopen(path, RTLD_NOW) : NULL, *subscriber;
    if (!cupti) return 1;
    int (*subscribe)(void **, void *, void *) = (void *)dlsym(cupti, "cuptiSubscribe");
    int (*enable)(uint32_t, void *, int) = (void *)dlsym(cupti, "cuptiEnableDomain");
    if (subscribe && enable && !subscribe(&subscriber, on_cuda_call, NULL) &&
        !enable(1, subscriber, DRIVER_API))
        record('r', 1);
    return 1;
}

/* OpenCL: a layer is a `cl_icd_dispatch` table of the functions that it replaces. */

enum { GET_DEVICE_INFO = 3, GET_QUEUE_INFO = 12, ENQUEUE_ND_RANGE_KERNEL = 59, ENQUEUE_TASK = 60 };
static Function opencl_next[256], opencl_own[256];

static int32_t enqueue(Function *table, int entry, PARAMETERS) {
    enum { QUEUE_DEVICE = 0x1091, DEVICE_TYPE = 0x1000, CPU = 2 };
    int32_t status = table[entry](ARGUMENTS);
    if (status) return status;
    Word device = 0;
    uint64_t type = 0;
    table[GET_QUEUE_INFO](a, QUEUE_DEVICE, sizeof device, (Word)&device, 0, 0, 0, 0, 0);
    table[GET_DEVICE_INFO](device, DEVICE_TYPE, sizeof type, (Word)&type, 0, 0, 0, 0, 0);
    record('k', counts(type & CPU));
    return 0;
}

static int32_t enqueue_kernel(PARAMETERS) {
    return enqueue(opencl_next, ENQUEUE_ND_RANGE_KERNEL, ARGUMENTS);
}

static int32_t enqueue_task(PARAMETERS) { return enqueue(opencl_next, ENQUEUE_TASK, ARGUMENTS); }

EXPORT int32_t clGetLayerInfo(uint32_t name, size_t room, uint32_t *value, size_t *size) {
    enum { LAYER_API_VERSION = 0x4240, INVALID_VALUE = -30 };
    if (name != LAYER_API_VERSION) return INVALID_VALUE;
    if (value) *value = 100;
    if (size) *size = sizeof *value;
    return 0;
}

EXPORT int32_t clInitLayer(uint32_t count, Function *next, uint32_t *own_count, Function **own) {
    *own_count = count < LENGTH(opencl_own) ? count : LENGTH(opencl_own);
    memcpy(opencl_next, next, *own_count * sizeof *next);
    /* The ICD loader fills the empty entries from its own table. */
    opencl_own[ENQUEUE_ND_RANGE_KERNEL] = enqueue_kernel;
    opencl_own[ENQUEUE_TASK] = enqueue_task;
    *own = opencl_own;
    record('r', 1);
    return 0;
}

/* Newer ICD loaders, such as the one in pyopencl's wheel, refuse a layer without these two. */
EXPORT int32_t clInitLayerWithProperties(uint32_t count, Function *next, uint32_t *own_count,
                                         Function **own, const void *properties) {
    return clInitLayer(count, next, own_count, own);
}

EXPORT int32_t clDeinitLayer(void) { return 0; }

#ifndef _WIN32
/* The CUDA toolkit's ICD loader has no layers, so there this library is preloaded instead. Each
   OpenCL object starts with a pointer to its driver's table. */
EXPORT int32_t clEnqueueNDRangeKernel(PARAMETERS) {
    return enqueue(*(Function **)a, ENQUEUE_ND_RANGE_KERNEL, ARGUMENTS);
}
#endif

/* Vulkan: dispatches and draws are counted as they are recorded, and written at the next submit. */

typedef Function (*GetAddress)(void *object, const char *name);
typedef struct Link {
    struct Link *next;
    GetAddress of_instance, of_device;
} Link;
typedef struct Chained {
    int type;
    struct Chained *next;
    int function;
    Link *link;
} Chained;

static GetAddress next_of_instance;
static void (*get_properties)(void *physical, void *properties);
static unsigned recorded, device_count;
/* A device, its queues and its command buffers all start with the same pointer, the key. */
static struct Device {
    void *key, *handle;
    GetAddress next;
    int is_software;
} devices[256];

static struct Device *device_of(Word object) {
    unsigned n = device_count - 1;
    while (n && devices[n % LENGTH(devices)].key != *(void **)object) n--;
    return &devices[n % LENGTH(devices)];
}

static Function next_function(Word object, const char *name) {
    struct Device *device = device_of(object);
    return device->next(device->handle, name);
}

/* The loader's link to the next layer, which each layer takes off the list. */
static Link *take_link(Chained *info, int type) {
    while (info->type != type || info->function != 0) info = info->next;
    Link *link = info->link;
    info->link = link->next;
    return link;
}

static int32_t create_instance(Chained *info, void *allocator, void **instance) {
    next_of_instance = take_link(info->next, 47)->of_instance;
    int32_t (*create)(void *, void *, void **) = (void *)next_of_instance(NULL, "vkCreateInstance");
    int32_t status = create(info, allocator, instance);
    if (status == 0)
        get_properties = (void *)next_of_instance(*instance, "vkGetPhysicalDeviceProperties");
    record('r', 1);
    return status;
}

static int32_t create_device(void *physical, Chained *info, void *allocator, void **device) {
    Link *link = take_link(info->next, 48);
    int32_t (*create)(void *, void *, void *, void **) =
        (void *)link->of_instance(NULL, "vkCreateDevice");
    int32_t status = create(physical, info, allocator, device);
    if (status == 0) {
        unsigned n = __atomic_fetch_add(&device_count, 1, __ATOMIC_SEQ_CST) % LENGTH(devices);
        enum { TYPE = 4, CPU = 4 }; /* the index of `deviceType`, and its value */
        _Alignas(8) uint32_t properties[256];
        get_properties(physical, properties);
        devices[n] = (struct Device){*(void **)*device, *device, link->of_device,
                                     properties[TYPE] == CPU};
    }
    return status;
}

#define COMMANDS(X)                                                                        \
    X(vkCmdDispatch) X(vkCmdDispatchIndirect) X(vkCmdDispatchBase) X(vkCmdDispatchBaseKHR) \
    X(vkCmdDraw) X(vkCmdDrawIndexed)
#define SUBMITS(X) X(vkQueueSubmit) X(vkQueueSubmit2) X(vkQueueSubmit2KHR)

#define COMMAND(name)                                                                       \
    static int32_t own_##name(PARAMETERS) {                                                 \
        __atomic_fetch_add(&recorded, counts(device_of(a)->is_software), __ATOMIC_SEQ_CST); \
        return next_function(a, #name)(ARGUMENTS);                                          \
    }
#define SUBMIT(name)                                                                      \
    static int32_t own_##name(PARAMETERS) {                                               \
        int32_t status = next_function(a, #name)(ARGUMENTS);                              \
        if (status == 0) record('k', __atomic_exchange_n(&recorded, 0, __ATOMIC_SEQ_CST)); \
        return status;                                                                    \
    }
COMMANDS(COMMAND)
SUBMITS(SUBMIT)

static Function of_device(void *device, const char *name) {
    Function next = next_function((Word)device, name);
    if (!strcmp(name, "vkGetDeviceProcAddr")) return (Function)of_device;
#define REPLACE(function) if (next && !strcmp(name, #function)) return own_##function;
    COMMANDS(REPLACE)
    SUBMITS(REPLACE)
    return next;
}

static Function of_instance(void *instance, const char *name) {
    if (!strcmp(name, "vkCreateInstance")) return (Function)create_instance;
    if (!strcmp(name, "vkCreateDevice")) return (Function)create_device;
    if (!strcmp(name, "vkGetInstanceProcAddr")) return (Function)of_instance;
    if (!strcmp(name, "vkGetDeviceProcAddr")) return (Function)of_device;
    return next_of_instance ? next_of_instance(instance, name) : NULL;
}

typedef struct {
    int type;
    void *next;
    uint32_t version;
    GetAddress of_instance, of_device, of_physical_device;
} Negotiation;

EXPORT int32_t vkNegotiateLoaderLayerInterfaceVersion(Negotiation *terms) {
    *terms = (Negotiation){terms->type, terms->next, 2, of_instance, of_device, NULL};
    return 0;
}
