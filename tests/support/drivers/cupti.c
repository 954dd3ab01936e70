/* libcupti.so.13, for the fake CUDA driver, which calls the one subscriber. */
#include <dlfcn.h>

int cuptiSubscribe(void **subscriber, void *callback, void *user) {
    void **slot = dlsym(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD), "fake_subscriber");
    return slot ? (*slot = callback, 0) : 15;
}

int cuptiEnableDomain(unsigned enable, void *subscriber, int domain) { return domain != 1; }
