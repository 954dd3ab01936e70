/* Group norm, first pass. A span (one group of one sample) is cut into chunks; a block finds its
   chunk's mean and its sum of squares about that mean. */
KERNEL(moments, WRITE(0, float, partial) READ(1, float, x),
       Index span_size; Index chunks; Index chunk_size;,
       SHARED(float scratch[THREADS]))
    Index offset = BLOCK % p.chunks * p.chunk_size;
    Index start = BLOCK / p.chunks * p.span_size + offset;
    uint count = CAST(uint, min(p.chunk_size, p.span_size - offset));

    /* Sums about the thread's own first value: a large mean must not cancel a small variance. */
    float shift = x[start + min(THREAD, count - 1u)], seen = 0.0f, sum = 0.0f, squares = 0.0f;
    for (uint first = THREAD; first < count; first += BURST * THREADS) {
        float values[BURST];
        UNROLLED for (uint i = 0u; i < BURST; i++)
            values[i] = first + i * THREADS < count ? x[start + first + i * THREADS] : shift;
        UNROLLED for (uint i = 0u; i < BURST; i++) {
            float away = values[i] - shift;
            seen += first + i * THREADS < count ? 1.0f : 0.0f;
            sum += away;
            squares += away * away;
        }
    }

    float own_mean = sum / max(seen, 1.0f), origin = x[start];
    float mean = sum + seen * (shift - origin);
    REDUCE(ADD, mean);
    mean = origin + mean / CAST(float, count);
    float gap = (shift - mean) + own_mean;
    squares += seen * gap * gap - sum * own_mean;
    REDUCE(ADD, squares);
    if (THREAD == 0u) {
        partial[2u * BLOCK] = mean;
        partial[2u * BLOCK + 1u] = squares;
    }
END
