extern "C" const char *device() { return "cpu"; }
extern "C" int cublas_version() { return 0; }

extern "C" float doubled_sum(const float *values, int count) {
    float sum = 0;
    for (int i = 0; i < count; i++) sum += 2 * values[i];
    return sum;
}
