/* A thin vector layer, chosen by the compiler's own macros. Each algorithm is written once over it.

   vf holds VF floats. vi holds VI 32-bit sums, or four times as many bytes.

   vf_zip_lo/hi(a, b)    a0 b0 a1 b1 ... from the lower or upper halves of a and b
   vf_store_i8(p, v)     round to nearest even and store as VF bytes
   vf_stream(p, v)       an aligned store past the cache; vf_stream_end() orders such stores
   vi_dot(sum, q, w)     add to each lane its four products of bytes. w is signed;
                         q is in [-127, 127] and stored with Q_OFFSET added */
#pragma once

#include <stdint.h>
#include <string.h>

#if defined(_MSC_VER)
#define INLINE static __forceinline
#else
#define INLINE static inline __attribute__((always_inline))
#endif

/* Arrays of vectors stay in registers only if their loops are unrolled. */
#if defined(__GNUC__)
#define UNROLLED _Pragma("GCC unroll 16")
#else
#define UNROLLED
#endif

#if defined(__x86_64__) || defined(_M_X64)
#include "simd_x86.h"
#elif defined(__aarch64__) || defined(_M_ARM64)
#include "simd_arm.h"
#else
#error "wheelset-kernels needs x86-64 or Arm64"
#endif

INLINE float vf_sum(vf v) {
    float lanes[VF];
    vf_store(lanes, v);
    UNROLLED for (int half = VF / 2; half > 0; half /= 2)
        UNROLLED for (int i = 0; i < half; i++) lanes[i] += lanes[i + half];
    return lanes[0];
}

INLINE uint32_t vi_sum(vi v) {
    uint32_t lanes[VI], sum = 0;
    vi_store(lanes, v);
    for (int i = 0; i < VI; i++) sum += lanes[i];
    return sum;
}

/* Four bytes, repeated in every lane. */
INLINE vi vi_broadcast(const int8_t *bytes) {
    int32_t word;
    memcpy(&word, bytes, 4);
    return vi_splat(word);
}
