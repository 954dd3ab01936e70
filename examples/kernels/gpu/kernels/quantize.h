/* Quantises one row to bytes, four to a word, and pads it with zeros to `words`. */
KERNEL(quantize, WRITE(0, uint, q) WRITE(1, float, scale) READ(2, float, x),
       Index depth; Index words;,
       SHARED(uint scratch[THREADS]))
    Index start = BLOCK * p.depth;

    /* Magnitudes order as their bits do, with infinity and NaN on top. */
    uint peak = float_bits(1e-30f);
    for (Index first = THREAD; first < p.depth; first += BURST * THREADS) {
        UNROLLED for (uint i = 0u; i < BURST; i++) {
            float value = x[start + min(first + i * THREADS, p.depth - 1u)];
            peak = max(peak, float_bits(value) & 0x7fffffffu);
        }
    }
    REDUCE(max, peak);
    bool finite_row = peak < 0x7f800000u;
    if (THREAD == 0u)
        scale[BLOCK] = finite_row ? bits_float(peak) / 127.0f : bits_float(0x7fc00000u);

    float gain = 127.0f / bits_float(peak);
    for (Index word = THREAD; word < p.words; word += THREADS) {
        uint bytes = 0u;
        UNROLLED for (uint i = 0u; i < 4u; i++) {
            Index at = 4u * word + i;
            float value = finite_row && at < p.depth ? x[start + at] * gain : 0.0f;
            bytes |= (CAST(uint, CAST(int, round_even(value))) & 255u) << (8u * i);
        }
        q[BLOCK * p.words + word] = bytes;
    }
END
