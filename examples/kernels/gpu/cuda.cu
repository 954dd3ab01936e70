/* The kernels' dialect in CUDA and HIP, and the kernels themselves. */
#if defined(__HIP__)
#include <hip/hip_runtime.h>
#define dot4 PLAIN_DOT4
#elif __CUDA_ARCH__ < 610
#define dot4 PLAIN_DOT4
#else
#define dot4(a, b, sum) __dp4a(int(a), int(b), sum)
#endif

typedef unsigned int uint;
typedef unsigned long long Index;

#define THREADS 128u
#define KERNEL(name, arrays, sizes, memory) \
    struct name##_sizes { Index first_block; sizes }; \
    extern "C" __global__ void __launch_bounds__(THREADS) name(arrays name##_sizes p) { memory
#define END }
#define WRITE(position, type, name) type *__restrict__ name,
#define READ(position, type, name) const type *__restrict__ name,
#define SHARED(declaration) __shared__ declaration;
#define NO_SHARED

#define THREAD uint(threadIdx.x)
#define BLOCK (p.first_block + blockIdx.x)
#define BARRIER __syncthreads()
#define UNROLLED _Pragma("unroll")
#define CAST(type, value) type(value)
#define float_bits __float_as_uint
#define bits_float __uint_as_float
#define round_even rintf

#include "kernels/common.h"

#include "kernels/linear.h"
#include "kernels/moments.h"
#include "kernels/normalise.h"
#include "kernels/quantize.h"
#include "kernels/resize_rows.h"
#include "kernels/transpose_tiles.h"

#if __CUDA_ARCH__ >= 800
#include "linear_mma.cuh"
#endif
