#include "kernels.h"
#include "simd.h"

enum {
    BLOCK_ROWS = 128,
    BLOCK_COLS = 64,
    LINE = 16,              /* Floats in a cache line. */
    STREAM_BYTES = 4 << 20, /* From this size on, results are written past the cache. */
};

struct job {
    float *out;
    const float *x;
    i64 rows, cols, row_blocks, col_blocks;
    bool stream;
};

/* Transposes VF x VF values in registers: log2(VF) perfect shuffles. */
INLINE void transpose_tile(float *out, i64 out_stride, const float *x, i64 x_stride) {
    vf v[VF], zipped[VF];
    UNROLLED for (int i = 0; i < VF; i++) v[i] = vf_load(x + i * x_stride);
    UNROLLED for (int width = 1; width < VF; width *= 2) {
        UNROLLED for (int i = 0; i < VF / 2; i++) {
            zipped[2 * i] = vf_zip_lo(v[i], v[i + VF / 2]);
            zipped[2 * i + 1] = vf_zip_hi(v[i], v[i + VF / 2]);
        }
        UNROLLED for (int i = 0; i < VF; i++) v[i] = zipped[i];
    }
    UNROLLED for (int i = 0; i < VF; i++) vf_store(out + i * out_stride, v[i]);
}

void transpose_block(float *out, i64 out_stride, const float *x, i64 x_stride, i64 rows, i64 cols) {
    if (rows < VF || cols < VF) {
        for (i64 c = 0; c < cols; c++)
            for (i64 r = 0; r < rows; r++) out[c * out_stride + r] = x[r * x_stride + c];
        return;
    }
    /* At a ragged edge the last tile steps back and overlaps its neighbour. */
    for (i64 row = 0; row < rows; row += VF) {
        for (i64 col = 0; col < cols; col += VF) {
            i64 r = min_i64(row, rows - VF), c = min_i64(col, cols - VF);
            transpose_tile(out + c * out_stride + r, out_stride, x + r * x_stride + c, x_stride);
        }
    }
}

/* Writes whole cache lines without reading them first. */
static void stream_row(float *out, const float *x, i64 count) {
    i64 i = 0;
    for (; i < count && (uintptr_t)(out + i) % (4 * LINE); i++) out[i] = x[i];
    for (; i + LINE <= count; i += LINE)
        UNROLLED for (int j = 0; j < LINE; j += VF) vf_stream(out + i + j, vf_load(x + i + j));
    for (; i < count; i++) out[i] = x[i];
}

static void transpose_task(const void *context, i64 task) {
    const struct job *job = context;
    i64 blocks = job->row_blocks * job->col_blocks, block = task % blocks;
    i64 start = task / blocks * job->rows * job->cols;
    i64 row = block / job->col_blocks * BLOCK_ROWS, col = block % job->col_blocks * BLOCK_COLS;
    i64 rows = min_i64(BLOCK_ROWS, job->rows - row), cols = min_i64(BLOCK_COLS, job->cols - col);
    const float *x = job->x + start + row * job->cols + col;
    float *out = job->out + start + col * job->rows + row;
    if (!job->stream) {
        transpose_block(out, job->rows, x, job->cols, rows, cols);
        return;
    }
    _Alignas(64) float staged[BLOCK_COLS][BLOCK_ROWS];
    transpose_block(staged[0], BLOCK_ROWS, x, job->cols, rows, cols);
    for (i64 c = 0; c < cols; c++) stream_row(out + c * job->rows, staged[c], rows);
    vf_stream_end();
}

void transpose_copy(float *out, const float *x, i64 batch, i64 rows, i64 cols) {
    i64 size = batch * rows * cols;
    struct job job = {out, x, rows, cols, ceil_div(rows, BLOCK_ROWS), ceil_div(cols, BLOCK_COLS),
                      4 * size >= STREAM_BYTES};
    parallel_for(transpose_task, &job, batch * job.row_blocks * job.col_blocks, size);
}
