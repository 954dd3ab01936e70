/* Metal and the Objective-C runtime under it. As there, an unknown message ends the process. */
#include <stdbool.h>
#include "fake.h"

static char array, device, name;

void *MTLCopyAllDevices(void) { return start("metal") ? NULL : &array; }
const char *sel_registerName(const char *selector) { return strdup(selector); }

static bool answer(void *self, const char *selector, uintptr_t argument, uintptr_t *result) {
#define ON(object, message, value) \
    if (self == &object && !strcmp(selector, message)) return *result = (uintptr_t)(value), true
/* A BOOL fills only the lowest byte of its register. */
#define BOOL(value) (0xAB00 | (value))
    ON(array, "count", 1);
    ON(array, "objectAtIndex:", &device);
    ON(name, "UTF8String", NAME);
    ON(device, "name", &name);
    ON(device, "isLowPower", BOOL(0));
    ON(device, "recommendedMaxWorkingSetSize", MEMORY);
    ON(device, "maxBufferLength", MEMORY / 2);
    ON(device, "maxThreadgroupMemoryLength", 32768);
#if APPLE_FAMILY
    ON(device, "hasUnifiedMemory", BOOL(1));
    ON(device, "supportsFamily:",
       BOOL(argument == 5001 || (argument > 1000 && argument <= 1000 + APPLE_FAMILY)));
#endif
    return false;
}

uintptr_t objc_msgSend(void *self, const char *selector, uintptr_t argument) {
    uintptr_t result = 0;
    if (!self) return 0;
    if (!strcmp(selector, "respondsToSelector:"))
        return BOOL(answer(self, (const char *)argument, 0, &result));
    if (!answer(self, selector, argument, &result)) abort();
    return result;
}
