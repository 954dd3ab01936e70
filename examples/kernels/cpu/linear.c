/* The int8 linear layer. Weights are read where they lie. The activations, which must be rewritten
   anyway, are packed into panels that put one row in each lane. */
#include <math.h>
#include <stdlib.h>

#include "kernels.h"
#include "simd.h"

enum {
#if defined(__ARM_FEATURE_MATMUL_INT8)
    STEP = 8, /* Bytes of one row that an instruction takes. */
#else
    STEP = 4,
#endif
    VECTORS = REGISTERS / 8,            /* A register tile is VECTORS vectors of rows... */
    TILE_COLS = REGISTERS > 16 ? 6 : 4, /* ...by this many rows of weights. */
    PANEL = VECTORS * VI,
    TASK_COLS = 96,
    FEW_ROWS = VI / 4 + 1, /* Up to here a panel would be mostly padding. */
    ROW_ALIGN = 64,
};

struct job {
    float *out;
    const float *x, *weight_scale, *bias, *gate, *residual;
    const int8_t *weight;
    i64 rows, cols, depth, stride; /* q has `stride` bytes for each row. */
    i64 outputs, swiglu;           /* With SwiGLU, two columns of the product make one output. */
    int8_t *q, *panels;
    float *scale;
    uint32_t *excess; /* What Q_OFFSET adds to each column's sums. */
};

/* Returns the row's scale: NaN, with q all zero, if any value is not finite. */
static float quantize_row(int8_t *q, const float *x, i64 depth) {
    vf zero = vf_splat(0), peaks = vf_splat(1e-30f), poisons = zero;
    i64 whole = depth / VF * VF;
    for (i64 i = 0; i < whole; i += VF) {
        vf v = vf_load(x + i);
        peaks = vf_max(peaks, vf_max(v, vf_sub(zero, v)));
        poisons = vf_add(poisons, vf_mul(v, zero));
    }
    float lanes[VF], peak = 0, poison = vf_sum(poisons);
    vf_store(lanes, peaks);
    for (int i = 0; i < VF; i++) peak = lanes[i] > peak ? lanes[i] : peak;
    for (i64 i = whole; i < depth; i++) {
        peak = fabsf(x[i]) > peak ? fabsf(x[i]) : peak;
        poison += x[i] * 0;
    }
    if (poison != 0) {
        memset(q, 0, (size_t)depth);
        return poison;
    }
    vf gain = vf_splat(127 / peak);
    for (i64 i = 0; i < whole; i += VF) vf_store_i8(q + i, vf_mul(vf_load(x + i), gain));
    if (whole < depth) {
        int8_t bytes[VF];
        memcpy(lanes, x + whole, (size_t)(depth - whole) * sizeof(float));
        vf_store_i8(bytes, vf_mul(vf_load(lanes), gain));
        memcpy(q + whole, bytes, (size_t)(depth - whole));
    }
    return peak / 127;
}

static void quantize_task(const void *context, i64 row) {
    const struct job *job = context;
    i64 start = row * job->depth;
    job->scale[row] = quantize_row(job->q + start, job->x + start, job->depth);
}

void quantize(int8_t *q, float *scale, const float *x, i64 rows, i64 depth) {
    struct job job = {.x = x, .depth = depth, .q = q, .scale = scale};
    parallel_for(quantize_task, &job, rows, rows * depth);
}

/* Quantises a row in the form that vi_dot takes. A row past the last is all zero. */
static void prepare_row(const struct job *job, i64 row, int8_t *q) {
    i64 filled = row < job->rows ? job->depth : 0, stride = job->stride;
    job->scale[row] = filled ? quantize_row(q, job->x + row * filled, filled) : 0;
    memset(q + filled, 0, (size_t)(stride - filled));
    for (i64 i = 0; i < stride; i++) q[i] ^= (int8_t)Q_OFFSET;
}

/* Quantises VI rows and copies them into their panel, which is laid out as [step][row][STEP]. */
static void pack_task(const void *context, i64 task) {
    const struct job *job = context;
    i64 first = task * VI, stride = job->stride;
    int8_t *q = job->q + first * stride;
    int8_t *panel = job->panels + first / PANEL * PANEL * stride + first % PANEL * STEP;
    for (int r = 0; r < VI; r++) prepare_row(job, first + r, q + r * stride);
    for (i64 k = 0; k < stride; k += STEP)
        for (int r = 0; r < VI; r++) memcpy(panel + k * PANEL + r * STEP, q + r * stride + k, STEP);
}

/* SwiGLU's two columns are neighbours in the product, and in either half of the weights. */
INLINE i64 weight_row(const struct job *job, i64 col) {
    return (col >> job->swiglu) + (col & job->swiglu) * job->outputs;
}

/* Points at TILE_COLS rows of weights. Past the last row it repeats that row. */
INLINE void find_weights(const int8_t *w[TILE_COLS], const struct job *job, i64 col) {
    UNROLLED for (int c = 0; c < TILE_COLS; c++)
        w[c] = job->weight + weight_row(job, min_i64(col + c, job->cols - 1)) * job->depth;
}

/* Copies the ragged ends of those rows, so that no load passes the end of the array. */
INLINE void pad_weights(const int8_t *w[TILE_COLS], int8_t ends[TILE_COLS][4 * VI], i64 k,
                        i64 depth) {
    memset(ends, 0, TILE_COLS * 4 * VI);
    UNROLLED for (int c = 0; c < TILE_COLS; c++)
        w[c] = memcpy(ends[c], w[c] + k, (size_t)(depth - k));
}

/* One unpacked row times TILE_COLS rows of weights. */
static void multiply_row(uint32_t *sums, const int8_t *q, const struct job *job, i64 col) {
    const int8_t *w[TILE_COLS];
    int8_t ends[TILE_COLS][4 * VI];
    vi acc[TILE_COLS];
    find_weights(w, job, col);
    UNROLLED for (int c = 0; c < TILE_COLS; c++) acc[c] = vi_splat(0);
    i64 k = 0;
    for (; k + 4 * VI <= job->depth; k += 4 * VI)
        UNROLLED for (int c = 0; c < TILE_COLS; c++)
            acc[c] = vi_dot(acc[c], vi_load(q + k), vi_load(w[c] + k));
    if (k < job->depth) {
        pad_weights(w, ends, k, job->depth);
        UNROLLED for (int c = 0; c < TILE_COLS; c++)
            acc[c] = vi_dot(acc[c], vi_load(q + k), vi_load(w[c]));
    }
    UNROLLED for (int c = 0; c < TILE_COLS; c++) sums[c] = vi_sum(acc[c]);
}

/* Adds one step of a panel times the weights at offset k. */
INLINE void multiply_step(vi acc[TILE_COLS][VECTORS], int vectors, const int8_t *panel,
                          const int8_t *w[TILE_COLS], i64 k) {
#if defined(__ARM_FEATURE_MATMUL_INT8)
    /* smmla takes two rows of each side and gives 2 x 2 sums; store_tile sorts them. */
    UNROLLED for (int c = 0; c < TILE_COLS; c += 2) {
        int8x16_t pair = vcombine_s8(vld1_s8(w[c] + k), vld1_s8(w[c + 1] + k));
        UNROLLED for (int v = 0; v < vectors; v++) {
            acc[c][v] = vmmlaq_s32(acc[c][v], pair, vld1q_s8(panel + 32 * v));
            acc[c + 1][v] = vmmlaq_s32(acc[c + 1][v], pair, vld1q_s8(panel + 32 * v + 16));
        }
    }
#else
    UNROLLED for (int c = 0; c < TILE_COLS; c++) {
        vi weights = vi_broadcast(w[c] + k);
        UNROLLED for (int v = 0; v < vectors; v++)
            acc[c][v] = vi_dot(acc[c][v], vi_load(panel + 4 * VI * v), weights);
    }
#endif
}

INLINE void store_tile(uint32_t sums[TILE_COLS][PANEL], vi acc[TILE_COLS][VECTORS], int vectors) {
    UNROLLED for (int c = 0; c < TILE_COLS; c += 2) {
        UNROLLED for (int v = 0; v < vectors; v++) {
            vi even = acc[c][v], odd = acc[c + 1][v];
#if defined(__ARM_FEATURE_MATMUL_INT8)
            even = vcombine_s32(vget_low_s32(acc[c][v]), vget_low_s32(odd));
            odd = vcombine_s32(vget_high_s32(acc[c][v]), vget_high_s32(odd));
#endif
            vi_store(sums[c] + VI * v, even);
            vi_store(sums[c + 1] + VI * v, odd);
        }
    }
}

/* The first `vectors` vectors of a panel times TILE_COLS rows of weights. */
INLINE void multiply_tile(uint32_t sums[TILE_COLS][PANEL], int vectors, const int8_t *panel,
                          const struct job *job, i64 col) {
    const int8_t *w[TILE_COLS];
    int8_t ends[TILE_COLS][4 * VI];
    vi acc[TILE_COLS][VECTORS];
    find_weights(w, job, col);
    UNROLLED for (int c = 0; c < TILE_COLS; c++)
        UNROLLED for (int v = 0; v < vectors; v++) acc[c][v] = vi_splat(0);
    i64 k = 0;
    for (; k + STEP <= job->depth; k += STEP) multiply_step(acc, vectors, panel + k * PANEL, w, k);
    if (k < job->depth) {
        pad_weights(w, ends, k, job->depth);
        multiply_step(acc, vectors, panel + k * PANEL, w, 0);
    }
    store_tile(sums, acc, vectors);
}

INLINE float finish(uint32_t sum, float row_scale, float col_scale, float bias) {
    return (float)(int32_t)sum * (row_scale * col_scale) + bias;
}

/* x / (1 + e^-x). The power is 2^n times a polynomial, since expf would not be vectorised. */
INLINE float silu(float x) {
    int32_t magnitude, limit = 0x42ae0000; /* 87.0f, past which the power has no exponent. */
    float t, power;
    memcpy(&magnitude, &x, 4);
    magnitude &= INT32_MAX;
    magnitude = magnitude < limit ? magnitude : limit;
    memcpy(&t, &magnitude, 4);
    t = copysignf(t, -x);
    int32_t n = (int32_t)(t * 1.44269504f + 127.5f), bits = n << 23;
    memcpy(&power, &bits, 4);
    float r = t - (float)(n - 127) * 0.69314718f, high = 1 / 24.f + r * (1 / 120.f + r / 720);
    return x / (1 + power * (1 + r * (1 + r * (1 / 2.f + r * (1 / 6.f + r * high)))));
}

/* Gates `count` outputs of a row, which are still in the cache, and adds the residual. */
INLINE void add_residual(const struct job *job, i64 row, i64 first, i64 count) {
    float *out = job->out + row * job->outputs;
    const float *residual = job->residual + row * job->outputs, *gate = job->gate;
    for (i64 c = first; c < first + count; c++) out[c] = residual[c] + gate[c] * out[c];
}

static void panel_task(const void *context, i64 task) {
    const struct job *job = context;
    i64 blocks = ceil_div(job->cols, TASK_COLS), row = task / blocks * PANEL;
    i64 col = task % blocks * TASK_COLS, cols = min_i64(TASK_COLS, job->cols - col);
    i64 rows = min_i64(PANEL, job->rows - row);
    const int8_t *panel = job->panels + row * job->stride;
    _Alignas(64) uint32_t sums[TILE_COLS][PANEL];
    _Alignas(64) float block[TASK_COLS][PANEL];

    for (i64 first = 0; first < cols; first += TILE_COLS) {
        /* Constant sizes, so that each call is compiled into its own unrolled loop. */
        if (rows <= VI) multiply_tile(sums, 1, panel, job, col + first);
        else if (rows <= 2 * VI) multiply_tile(sums, 2, panel, job, col + first);
        else multiply_tile(sums, VECTORS, panel, job, col + first);
        for (i64 c = first; c < min_i64(first + TILE_COLS, cols); c++) {
            uint32_t excess = Q_OFFSET ? job->excess[col + c] : 0;
            i64 source = weight_row(job, col + c);
            float scale = job->weight_scale[source], bias = job->bias[source];
            for (i64 r = 0; r < rows; r++)
                block[c][r] = finish(sums[c - first][r] - excess, job->scale[row + r], scale, bias);
        }
    }
    if (job->swiglu) {
        col /= 2, cols /= 2;
        for (i64 c = 0; c < cols; c++)
            for (i64 r = 0; r < rows; r++)
                block[c][r] = silu(block[2 * c][r]) * block[2 * c + 1][r];
    }
    i64 width = job->outputs;
    transpose_block(job->out + row * width + col, width, block[0], PANEL, cols, rows);
    for (i64 r = 0; job->residual && r < rows; r++) add_residual(job, row + r, col, cols);
}

/* The excess is the product with a row of zeros, which is kept in front of q. */
static void excess_task(const void *context, i64 tile) {
    const struct job *job = context;
    multiply_row(job->excess + tile * TILE_COLS, job->q - job->stride, job, tile * TILE_COLS);
}

static void few_rows_task(const void *context, i64 task) {
    const struct job *job = context;
    i64 end = min_i64((task + 1) * TASK_COLS, job->cols);
    for (i64 col = task * TASK_COLS; col < end; col += TILE_COLS) {
        if (Q_OFFSET) excess_task(job, col / TILE_COLS);
        for (i64 row = 0; row < job->rows; row++) {
            uint32_t sums[TILE_COLS];
            multiply_row(sums, job->q + row * job->stride, job, col);
            for (i64 c = col; c < min_i64(col + TILE_COLS, end); c++) {
                uint32_t sum = sums[c - col] - (Q_OFFSET ? job->excess[c] : 0);
                i64 at = weight_row(job, c);
                float value = finish(sum, job->scale[row], job->weight_scale[at], job->bias[at]);
                float *out = job->out + row * job->outputs + (c >> job->swiglu);
                *out = c & job->swiglu ? silu(*out) * value : value;
            }
        }
    }
    i64 first = task * TASK_COLS >> job->swiglu;
    for (i64 row = 0; job->residual && row < job->rows; row++)
        add_residual(job, row, first, (end >> job->swiglu) - first);
}

bool linear_i8(float *out, const float *x, const int8_t *weight, const float *weight_scale,
               const float *bias, const float *gate, const float *residual, i64 rows, i64 outputs,
               i64 depth, i64 parts) {
    i64 cols = parts * outputs;
    i64 stride = ceil_div(depth, ROW_ALIGN) * ROW_ALIGN, panels = ceil_div(rows, PANEL);
    i64 padded = panels * PANEL, tiles = ceil_div(cols, TILE_COLS);
    i64 blocks = ceil_div(cols, TASK_COLS);
    i64 bytes = (1 + 2 * padded) * stride + 4 * (padded + tiles * TILE_COLS);
    int8_t *memory = malloc((size_t)(bytes + ROW_ALIGN));
    if (!memory) return false;
    int8_t *zeros = memory + ROW_ALIGN - (uintptr_t)memory % ROW_ALIGN;
    memset(zeros, Q_OFFSET, (size_t)stride);

    struct job job = {out, x, weight_scale, bias, gate, residual, weight, rows, cols, depth, stride};
    job.outputs = outputs;
    job.swiglu = parts - 1;
    job.q = zeros + stride;
    job.panels = job.q + padded * stride;
    job.scale = (float *)(job.panels + padded * stride);
    job.excess = (uint32_t *)(job.scale + padded);

    i64 cost = cols * depth / 4 * ceil_div(rows, 8) + rows * cols;
    if (rows <= FEW_ROWS) {
        for (i64 row = 0; row < rows; row++) prepare_row(&job, row, job.q + row * stride);
        parallel_for(few_rows_task, &job, blocks, cost);
    } else {
        parallel_for(pack_task, &job, ceil_div(rows, VI), rows * depth);
        if (Q_OFFSET) parallel_for(excess_task, &job, tiles, cols * depth / 4);
        parallel_for(panel_task, &job, panels * blocks, cost);
    }
    free(memory);
    return true;
}
