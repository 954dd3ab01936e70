/* The vector layer for Arm64. */
#pragma once

#include <arm_neon.h>

#if defined(__ARM_FEATURE_MATMUL_INT8)
#define INSTRUCTION_SET "neon-i8mm"
#elif defined(__ARM_FEATURE_DOTPROD)
#define INSTRUCTION_SET "neon-dotprod"
#else
#define INSTRUCTION_SET "neon"
#endif

typedef float32x4_t vf;
typedef int32x4_t vi;
enum { VF = 4, VI = 4, REGISTERS = 32, Q_OFFSET = 0 };

INLINE vf vf_splat(float x) { return vdupq_n_f32(x); }
INLINE vf vf_load(const float *p) { return vld1q_f32(p); }
INLINE void vf_store(float *p, vf v) { vst1q_f32(p, v); }
INLINE void vf_stream(float *p, vf v) { vst1q_f32(p, v); }
INLINE void vf_stream_end(void) {}
INLINE vf vf_add(vf a, vf b) { return vaddq_f32(a, b); }
INLINE vf vf_sub(vf a, vf b) { return vsubq_f32(a, b); }
INLINE vf vf_mul(vf a, vf b) { return vmulq_f32(a, b); }
INLINE vf vf_max(vf a, vf b) { return vmaxq_f32(a, b); }
INLINE vf vf_mul_add(vf a, vf b, vf c) { return vfmaq_f32(c, a, b); }
INLINE vf vf_zip_lo(vf a, vf b) { return vzip1q_f32(a, b); }
INLINE vf vf_zip_hi(vf a, vf b) { return vzip2q_f32(a, b); }
INLINE void vf_store_i8(int8_t *p, vf v) {
    int16x4_t words = vqmovn_s32(vcvtnq_s32_f32(v));
    int32_t bytes = vget_lane_s32(vreinterpret_s32_s8(vqmovn_s16(vcombine_s16(words, words))), 0);
    memcpy(p, &bytes, 4);
}

INLINE vi vi_splat(int32_t x) { return vdupq_n_s32(x); }
INLINE vi vi_load(const void *p) { return vreinterpretq_s32_s8(vld1q_s8((const int8_t *)p)); }
INLINE void vi_store(void *p, vi v) { vst1q_s32((int32_t *)p, v); }
INLINE vi vi_dot(vi sum, vi q, vi w) {
    int8x16_t a = vreinterpretq_s8_s32(q), b = vreinterpretq_s8_s32(w);
#if defined(__ARM_FEATURE_DOTPROD)
    return vdotq_s32(sum, a, b);
#else
    int16x8_t low = vmull_s8(vget_low_s8(a), vget_low_s8(b));
    return vpadalq_s16(sum, vpaddq_s16(low, vmull_high_s8(a, b)));
#endif
}
