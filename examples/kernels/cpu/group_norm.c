#include <math.h>

#include "kernels.h"
#include "simd.h"

enum { BLOCK = 2048, CHAINS = 4, TASK_SIZE = 8192 };

struct job {
    float *out;
    const float *x, *weight, *bias;
    i64 spans, spans_per_task, groups, channels, pixels;
    double eps;
};

struct moments {
    double sum, squares;
};

/* Adds a block's moments about `origin`. The float sums are taken about the block's own first
   value and then moved, in double, so a large mean does not cancel a small variance. */
static void add_block(struct moments *total, const float *x, i64 count, double origin) {
    vf shift = vf_splat(x[0]), sums[CHAINS], squares[CHAINS];
    UNROLLED for (int c = 0; c < CHAINS; c++) sums[c] = squares[c] = vf_splat(0);
    i64 i = 0;
    for (; i + CHAINS * VF <= count; i += CHAINS * VF) {
        UNROLLED for (int c = 0; c < CHAINS; c++) {
            vf d = vf_sub(vf_load(x + i + c * VF), shift);
            sums[c] = vf_add(sums[c], d);
            squares[c] = vf_mul_add(d, d, squares[c]);
        }
    }
    UNROLLED for (int c = 1; c < CHAINS; c++) {
        sums[0] = vf_add(sums[0], sums[c]);
        squares[0] = vf_add(squares[0], squares[c]);
    }
    double sum = vf_sum(sums[0]), square = vf_sum(squares[0]);
    for (; i < count; i++) {
        double d = x[i] - x[0];
        sum += d;
        square += d * d;
    }
    double move = x[0] - origin;
    total->sum += sum + (double)count * move;
    total->squares += square + move * (2 * sum + (double)count * move);
}

static void scale_channel(float *out, const float *x, i64 count, float mean, float gain,
                          float bias) {
    i64 i = 0;
    for (; i + VF <= count; i += VF) {
        vf centred = vf_sub(vf_load(x + i), vf_splat(mean));
        vf_store(out + i, vf_mul_add(centred, vf_splat(gain), vf_splat(bias)));
    }
    for (; i < count; i++) out[i] = (x[i] - mean) * gain + bias;
}

/* A span is one group of one sample. Its second pass finds it still in the cache. */
static void normalise_span(const struct job *job, i64 span) {
    i64 pixels = job->pixels, size = job->channels * pixels;
    const float *x = job->x + span * size;
    float *out = job->out + span * size;

    struct moments total = {0, 0};
    for (i64 i = 0; i < size; i += BLOCK) add_block(&total, x + i, min_i64(BLOCK, size - i), x[0]);
    double offset = total.sum / (double)size;
    double variance = total.squares / (double)size - offset * offset;
    float mean = (float)(x[0] + offset);
    float gain = (float)(1 / sqrt((variance < 0 ? 0 : variance) + job->eps));

    i64 first = span % job->groups * job->channels;
    for (i64 c = 0; c < job->channels; c++) {
        scale_channel(out + c * pixels, x + c * pixels, pixels, mean, gain * job->weight[first + c],
                      job->bias[first + c]);
    }
}

static void normalise_task(const void *context, i64 task) {
    const struct job *job = context;
    i64 end = min_i64((task + 1) * job->spans_per_task, job->spans);
    for (i64 span = task * job->spans_per_task; span < end; span++) normalise_span(job, span);
}

void group_norm(float *out, const float *x, const float *weight, const float *bias, i64 batch,
                i64 groups, i64 channels, i64 pixels, double eps) {
    i64 spans = batch * groups, size = channels * pixels, per_task = ceil_div(TASK_SIZE, size);
    struct job job = {out, x, weight, bias, spans, per_task, groups, channels, pixels, eps};
    parallel_for(normalise_task, &job, ceil_div(spans, per_task), spans * size);
}
