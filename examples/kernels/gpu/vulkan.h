/* The kernels' dialect in GLSL. No buffer reaches 4 GiB, so 32 bits index it. */
#extension GL_EXT_control_flow_attributes : require
#define Index uint

#ifndef THREADS
#define THREADS 128u /* The most that every device allows. */
#endif
layout(local_size_x = THREADS) in;

#define KERNEL(name, arrays, sizes, memory) \
    arrays memory layout(push_constant) uniform Sizes { Index first_block; sizes } p; \
    void main() {
#define END }
#define WRITE(position, type, name) \
    layout(binding = position) restrict writeonly buffer name##Buffer { type name[]; };
#define READ(position, type, name) \
    layout(binding = position) restrict readonly buffer name##Buffer { type name[]; };
#define SHARED(declaration) shared declaration;
#define NO_SHARED

#define THREAD gl_LocalInvocationID.x
#define BLOCK (p.first_block + gl_WorkGroupID.x)
#define BARRIER barrier()
#define UNROLLED [[unroll]]
#define CAST(type, value) type(value)
#define float_bits floatBitsToUint
#define bits_float uintBitsToFloat
#define round_even roundEven

#ifdef INTEGER_DOT
#extension GL_EXT_integer_dot_product : require
#define dot4(a, b, sum) (sum + dotPacked4x8EXT(int(a), int(b)))
#else
#define dot4 PLAIN_DOT4
#endif
