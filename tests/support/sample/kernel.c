/* The code that differs from level to level. */

const char *level(void) {
#if defined(SAMPLE_GPU)
    return "gpu";
#elif defined(__AVX512F__)
    return "x86-64-v4";
#elif defined(__AVX2__)
    return "x86-64-v3";
#elif defined(__AVX__)
    return "x86-64-v2-avx";
#elif defined(__SSE4_2__)
    return "x86-64-v2";
#elif defined(__x86_64__)
    return "x86-64";
#elif defined(__ARM_FEATURE_MATMUL_INT8)
    return "armv8.6-i8mm";
#elif defined(__ARM_FEATURE_DOTPROD)
    return "armv8.2-dotprod";
#else
    return "armv8";
#endif
}

double total(int width) {
    double sum = 0;
    /* PLANT */
    for (int i = 0; i < width; i++) sum += 0.5 * i * i;
    return sum;
}
