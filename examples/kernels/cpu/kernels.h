/* The CPU kernels. Arrays are contiguous and not empty; shapes are checked in Python. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef int64_t i64;

static inline i64 min_i64(i64 a, i64 b) { return a < b ? a : b; }
static inline i64 ceil_div(i64 a, i64 b) { return (a + b - 1) / b; }

/* Calls body(job, i) for each i below count. `cost` is the whole job's size in elements
   touched; a small job stays on the calling thread. */
void parallel_for(void (*body)(const void *job, i64 i), const void *job, i64 count, i64 cost);
void set_thread_count(int count);

/* x is (batch, groups * channels, pixels); weight and bias have one value per channel. */
void group_norm(float *out, const float *x, const float *weight, const float *bias, i64 batch,
                i64 groups, i64 channels, i64 pixels, double eps);

/* x is (batch, rows, cols) and out is (batch, cols, rows). */
void transpose_copy(float *out, const float *x, i64 batch, i64 rows, i64 cols);
void transpose_block(float *out, i64 out_stride, const float *x, i64 x_stride, i64 rows, i64 cols);

/* x and q are (rows, depth), with one scale per row. */
void quantize(int8_t *q, float *scale, const float *x, i64 rows, i64 depth);

/* x is (rows, depth), weight (parts, outputs, depth), and out and residual (rows, outputs). Two
   parts mean SwiGLU. gate and residual may both be NULL. False if out of memory. */
bool linear_i8(float *out, const float *x, const int8_t *weight, const float *weight_scale,
               const float *bias, const float *gate, const float *residual, i64 rows, i64 outputs,
               i64 depth, i64 parts);
