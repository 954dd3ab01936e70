/* The kernels' dialect in OpenCL C 1.2. The host defines THREADS. */
typedef ulong Index;

#define KERNEL(name, arrays, sizes, memory) \
    struct name##_sizes { Index first_block; sizes }; \
    __kernel void name(arrays struct name##_sizes p) { memory
#define END }
#define WRITE(position, type, name) __global type *restrict name,
#define READ(position, type, name) __global const type *restrict name,
#define SHARED(declaration) __local declaration;
#define NO_SHARED

#define THREAD ((uint)get_local_id(0))
#define BLOCK (p.first_block + get_group_id(0))
#define BARRIER barrier(CLK_LOCAL_MEM_FENCE)
#define UNROLLED _Pragma("unroll")
#define CAST(type, value) ((type)(value))
#define float_bits as_uint
#define bits_float as_float
#define round_even rint
#define dot4 PLAIN_DOT4
