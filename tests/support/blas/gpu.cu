#include <cublas_v2.h>
#include <cuda.h>
// No build file names these.
#include <curand_kernel.h>
#include <nvml.h>
#include <nvtx3/nvToolsExt.h>

__global__ void twice(float *values, int count) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < count) values[i] *= 2;
}

extern "C" const char *device() {
    int version;
    return cuDriverGetVersion(&version) ? "no driver" : "cuda";
}

extern "C" int cublas_version() {
    int major = 0;
    cublasGetProperty(MAJOR_VERSION, &major);
    return major;
}

extern "C" float doubled_sum(const float *values, int count) {
    float *copy, sum = -1;
    cublasHandle_t handle;
    if (cublasCreate(&handle) || cudaMalloc(&copy, count * sizeof(float))) return sum;
    cudaMemcpy(copy, values, count * sizeof(float), cudaMemcpyHostToDevice);
    twice<<<(count + 63) / 64, 64>>>(copy, count);
    cublasSasum(handle, count, copy, 1, &sum);
    cudaFree(copy);
    cublasDestroy(handle);
    return sum;
}
