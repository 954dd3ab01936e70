/* Group norm, second pass. Each block merges the moments of its span and writes its own chunk. */
KERNEL(normalise,
       WRITE(0, float, result) READ(1, float, x) READ(2, float, weight) READ(3, float, bias)
       READ(4, float, partial),
       Index span_size; Index chunks; Index chunk_size; Index groups; Index pixels; float eps;,
       SHARED(float scratch[THREADS]))
    Index span = BLOCK / p.chunks, offset = BLOCK % p.chunks * p.chunk_size;
    Index base = 2u * span * p.chunks, start = span * p.span_size + offset;

    float origin = partial[base], mean = 0.0f, squares = 0.0f;
    for (Index i = THREAD; i < p.chunks; i += THREADS) {
        float size = CAST(float, min(p.chunk_size, p.span_size - i * p.chunk_size));
        mean += size * (partial[base + 2u * i] - origin);
    }
    REDUCE(ADD, mean);
    mean = origin + mean / CAST(float, p.span_size);
    for (Index i = THREAD; i < p.chunks; i += THREADS) {
        float size = CAST(float, min(p.chunk_size, p.span_size - i * p.chunk_size));
        float gap = partial[base + 2u * i] - mean;
        squares += partial[base + 2u * i + 1u] + size * gap * gap;
    }
    REDUCE(ADD, squares);
    float gain = 1.0f / sqrt(max(squares, 0.0f) / CAST(float, p.span_size) + p.eps);

    /* The channel is followed by steps, since a division for each value would be slow. */
    Index place = span % p.groups * p.span_size + offset + THREAD;
    Index channel = place / p.pixels, pixel = place % p.pixels;
    Index channel_step = THREADS / p.pixels, pixel_step = THREADS % p.pixels;
    uint count = CAST(uint, min(p.chunk_size, p.span_size - offset));
    for (uint first = THREAD; first < count; first += BURST * THREADS) {
        float values[BURST];
        UNROLLED for (uint i = 0u; i < BURST; i++)
            values[i] = first + i * THREADS < count ? x[start + first + i * THREADS] : 0.0f;
        UNROLLED for (uint i = 0u; i < BURST; i++) {
            uint at = first + i * THREADS;
            if (at < count)
                result[start + at] = (values[i] - mean) * (gain * weight[channel]) + bias[channel];
            channel += channel_step;
            pixel += pixel_step;
            if (pixel >= p.pixels) {
                pixel -= p.pixels;
                channel++;
            }
        }
    }
END
