/* The kernels in this directory are written once, in what CUDA, HIP, OpenCL C and GLSL have in
   common. Each language's file in the directory above defines the rest:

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

/* The arguments of the linear layer. `words` is the length of a row of q and of weight, a multiple
   of 16. `swiglu` and `gated` are 0 or 1; without `gated`, the last two arrays are not read. */
#define LINEAR_ARRAYS(Word) \
    WRITE(0, float, result) READ(1, Word, q) READ(2, Word, weight) READ(3, float, row_scale) \
    READ(4, float, col_scale) READ(5, float, bias) READ(6, float, gate) READ(7, float, residual)
#define LINEAR_SIZES Index rows; Index cols; Index words; Index swiglu; Index gated;

/* SwiGLU makes each result from a row in either half of the weights. The product takes the two as
   neighbouring columns, so that one thread ends with both. Past the edge, the last row repeats. */
#define PRODUCT_COLS (p.cols << p.swiglu)
#define WEIGHT_ROW(col) (min((col) >> p.swiglu, p.cols - 1u) + ((col) & p.swiglu) * p.cols)

#define SCALED(sum, row, source) \
    (CAST(float, sum) * (row_scale[row] * col_scale[source]) + bias[source])
#define SWIGLU(first, second) ((first) / (1.0f + exp(-(first))) * (second))
#define GATED(row, col, value) \
    (p.gated != 0u ? residual[(row) * p.cols + (col)] + gate[col] * (value) : (value))
#define STORE(row, col, value) \
    if (row < p.rows && (col) < p.cols) result[row * p.cols + (col)] = GATED(row, col, value)

/* The last step, for the sums of an even column of the product and of the next. */
#define FINISH(row, col, even, odd) { \
    float first = SCALED(even, min(row, p.rows - 1u), WEIGHT_ROW(col)); \
    float second = SCALED(odd, min(row, p.rows - 1u), WEIGHT_ROW(col + 1u)); \
    if (p.swiglu != 0u) { STORE(row, col / 2u, SWIGLU(first, second)); } \
    else { STORE(row, col, first); STORE(row, col + 1u, second); } }
