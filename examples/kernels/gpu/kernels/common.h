/* The kernels in this folder are written once, in what CUDA, HIP, OpenCL C and GLSL have in
   common. Each language's file in the folder above defines the rest:

   KERNEL(name, arrays, sizes, memory) ... END
       arrays: WRITE and READ (position, type, name); sizes: the fields of `p`; memory: SHARED
   THREADS, THREAD, BLOCK     a block's size (a power of two from 16), and this thread and block
   Index                      wide enough for any array that the language can bind
   BARRIER, UNROLLED, CAST, float_bits, bits_float, round_even, dot4

   Blocks are numbered along one axis and offset by `p.first_block`, so the host can divide any
   grid into launches that the device accepts. */

/* Loads that each thread issues before it waits for the first. */
#define BURST 8u

#define ADD(a, b) ((a) + (b))

/* Combines `value` over the block, in every thread. Needs SHARED scratch[THREADS]. */
#define REDUCE(combine, value) \
    scratch[THREAD] = value; \
    BARRIER; \
    if (THREAD < 16u) { \
        for (uint other = THREAD + 16u; other < THREADS; other += 16u) \
            value = combine(value, scratch[other]); \
        scratch[THREAD] = value; \
    } \
    BARRIER; \
    value = scratch[0]; \
    for (uint other = 1u; other < 16u; other++) value = combine(value, scratch[other]); \
    BARRIER

/* The signed byte at a position in a word, and the sum of four products of such bytes. */
#define BYTE(word, position) (CAST(int, (word) << (24 - 8 * (position))) >> 24)
#define PLAIN_DOT4(a, b, sum) \
    (sum + BYTE(a, 0) * BYTE(b, 0) + BYTE(a, 1) * BYTE(b, 1) + BYTE(a, 2) * BYTE(b, 2) + \
     BYTE(a, 3) * BYTE(b, 3))

/* The arguments and the last step of the linear layer. `words` is the length of a row of q and of
   weight, a multiple of 16. */
#define LINEAR_ARRAYS(Word) \
    WRITE(0, float, result) READ(1, Word, q) READ(2, Word, weight) READ(3, float, row_scale) \
    READ(4, float, col_scale) READ(5, float, bias)
#define LINEAR_SIZES Index rows; Index cols; Index words;
#define FINISH(row, col, sum) \
    if (row < p.rows && col < p.cols) \
    result[(row) * p.cols + col] = CAST(float, sum) * (row_scale[row] * col_scale[col]) + bias[col]
