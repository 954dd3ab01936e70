/* The vector layer for x86-64. MSVC defines only __AVX__, __AVX2__ and __AVX512*__. */
#pragma once

#include <immintrin.h>

#if defined(__AVX512F__) && defined(__AVX512BW__)
#define HAS_AVX512
#endif
#if defined(HAS_AVX512) ? defined(__AVX512VNNI__) : defined(__AVXVNNI__)
#define HAS_VNNI
#endif

#if defined(HAS_AVX512) && defined(HAS_VNNI)
#define INSTRUCTION_SET "avx512-vnni"
#elif defined(HAS_AVX512)
#define INSTRUCTION_SET "avx512"
#elif defined(HAS_VNNI)
#define INSTRUCTION_SET "avx-vnni"
#elif defined(__AVX2__)
#define INSTRUCTION_SET "avx2"
#elif defined(__AVX__)
#define INSTRUCTION_SET "avx"
#elif defined(__SSSE3__)
#define INSTRUCTION_SET "ssse3"
#else
#define INSTRUCTION_SET "sse2"
#endif

/* Floats. FLOAT_OP names the intrinsic of the right width. */

#if defined(HAS_AVX512)
typedef __m512 vf;
enum { VF = 16, REGISTERS = 32 };
#define FLOAT_OP(name) _mm512_##name##_ps
INLINE vf vf_zip_lo(vf a, vf b) {
    __m512i order = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    return _mm512_permutex2var_ps(a, order, b);
}
INLINE vf vf_zip_hi(vf a, vf b) {
    __m512i order = _mm512_setr_epi32(8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    return _mm512_permutex2var_ps(a, order, b);
}
INLINE void vf_store_i8(int8_t *p, vf v) {
    _mm_storeu_si128((__m128i *)p, _mm512_cvtsepi32_epi8(_mm512_cvtps_epi32(v)));
}
#elif defined(__AVX__)
typedef __m256 vf;
enum { VF = 8, REGISTERS = 16 };
#define FLOAT_OP(name) _mm256_##name##_ps
INLINE vf vf_zip_lo(vf a, vf b) {
    return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x20);
}
INLINE vf vf_zip_hi(vf a, vf b) {
    return _mm256_permute2f128_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b), 0x31);
}
INLINE void vf_store_i8(int8_t *p, vf v) {
    __m256i ints = _mm256_cvtps_epi32(v);
    __m128i upper = _mm256_extractf128_si256(ints, 1);
    __m128i words = _mm_packs_epi32(_mm256_castsi256_si128(ints), upper);
    _mm_storel_epi64((__m128i *)p, _mm_packs_epi16(words, words));
}
#else
typedef __m128 vf;
enum { VF = 4, REGISTERS = 16 };
#define FLOAT_OP(name) _mm_##name##_ps
INLINE vf vf_zip_lo(vf a, vf b) { return _mm_unpacklo_ps(a, b); }
INLINE vf vf_zip_hi(vf a, vf b) { return _mm_unpackhi_ps(a, b); }
INLINE void vf_store_i8(int8_t *p, vf v) {
    __m128i words = _mm_packs_epi32(_mm_cvtps_epi32(v), _mm_setzero_si128());
    int32_t bytes = _mm_cvtsi128_si32(_mm_packs_epi16(words, words));
    memcpy(p, &bytes, 4);
}
#endif

INLINE vf vf_splat(float x) { return FLOAT_OP(set1)(x); }
INLINE vf vf_load(const float *p) { return FLOAT_OP(loadu)(p); }
INLINE void vf_store(float *p, vf v) { FLOAT_OP(storeu)(p, v); }
INLINE void vf_stream(float *p, vf v) { FLOAT_OP(stream)(p, v); }
INLINE void vf_stream_end(void) { _mm_sfence(); }
INLINE vf vf_add(vf a, vf b) { return FLOAT_OP(add)(a, b); }
INLINE vf vf_sub(vf a, vf b) { return FLOAT_OP(sub)(a, b); }
INLINE vf vf_mul(vf a, vf b) { return FLOAT_OP(mul)(a, b); }
INLINE vf vf_max(vf a, vf b) { return FLOAT_OP(max)(a, b); }
#if defined(__FMA__) || (defined(_MSC_VER) && !defined(__clang__) && defined(__AVX2__))
INLINE vf vf_mul_add(vf a, vf b, vf c) { return FLOAT_OP(fmadd)(a, b, c); }
#else
INLINE vf vf_mul_add(vf a, vf b, vf c) { return vf_add(vf_mul(a, b), c); }
#endif

/* Integers. AVX alone has none wider than 128 bits. */

#if defined(HAS_AVX512)
typedef __m512i vi;
enum { VI = 16 };
#define INT_OP(name) _mm512_##name
#define BITS_OP(name) _mm512_##name##_si512
#elif defined(__AVX2__)
typedef __m256i vi;
enum { VI = 8 };
#define INT_OP(name) _mm256_##name
#define BITS_OP(name) _mm256_##name##_si256
#else
typedef __m128i vi;
enum { VI = 4 };
#define INT_OP(name) _mm_##name
#define BITS_OP(name) _mm_##name##_si128
#endif

INLINE vi vi_splat(int32_t x) { return INT_OP(set1_epi32)(x); }
INLINE vi vi_load(const void *p) { return BITS_OP(loadu)((const vi *)p); }
INLINE void vi_store(void *p, vi v) { BITS_OP(storeu)((vi *)p, v); }

#if defined(HAS_VNNI)
enum { Q_OFFSET = 128 }; /* VNNI multiplies unsigned bytes by signed ones. */
#if defined(__GNUC__) && !defined(__clang__)
/* Around the intrinsic, GCC copies every sum to another register and back: half the speed. */
INLINE vi vi_dot(vi sum, vi q, vi w) {
#if defined(HAS_AVX512)
    __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(q), "v"(w));
#else
    __asm__("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(q), "x"(w));
#endif
    return sum;
}
#elif defined(HAS_AVX512)
INLINE vi vi_dot(vi sum, vi q, vi w) { return _mm512_dpbusd_epi32(sum, q, w); }
#else
INLINE vi vi_dot(vi sum, vi q, vi w) { return _mm256_dpbusd_avx_epi32(sum, q, w); }
#endif
#elif defined(__SSSE3__) || defined(__AVX__)
enum { Q_OFFSET = 0 };
/* Moving w's sign to q keeps each pair of products within 2 * 128 * 127: nothing saturates. */
INLINE vi vi_dot(vi sum, vi q, vi w) {
#if defined(HAS_AVX512)
    vi signed_q = _mm512_mask_sub_epi8(q, _mm512_movepi8_mask(w), vi_splat(0), q);
#else
    vi signed_q = INT_OP(sign_epi8)(q, w);
#endif
    vi pairs = INT_OP(maddubs_epi16)(INT_OP(abs_epi8)(w), signed_q);
    return INT_OP(add_epi32)(sum, INT_OP(madd_epi16)(pairs, INT_OP(set1_epi16)(1)));
}
#else
enum { Q_OFFSET = 0 };
INLINE vi odd_bytes(vi v) { return _mm_srai_epi16(v, 8); }
INLINE vi even_bytes(vi v) { return odd_bytes(_mm_slli_epi16(v, 8)); }
INLINE vi vi_dot(vi sum, vi q, vi w) {
    sum = _mm_add_epi32(sum, _mm_madd_epi16(even_bytes(q), even_bytes(w)));
    return _mm_add_epi32(sum, _mm_madd_epi16(odd_bytes(q), odd_bytes(w)));
}
#endif
