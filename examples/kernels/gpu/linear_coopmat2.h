/* The linear layer on NVIDIA's cooperative matrices 2, which the driver stages by itself. A block
   of 256 threads makes two tiles of 128 x 128: neighbours or, with SwiGLU, one from each half of
   the weights. Checked loads are slow, so a tile at the edge moves inwards and repeats some
   results. The host sees to it that the tiles fit, and that rows are aligned as assumed here. */
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_NV_cooperative_matrix2 : require

#define SIDE 128u
#define Tile(type, use) coopmat<type, gl_ScopeWorkgroup, SIDE, SIDE, gl_MatrixUse##use>
#define Results Tile(float, Accumulator)
#define ELEMENT const in uint r, const in uint c, const in float value

LINEAR_ARRAYS(uvec4)
layout(push_constant) uniform Sizes { Index first_block; LINEAR_SIZES } p;

/* The masks here and below change no value. They let the compiler use wide, aligned accesses. */
tensorLayoutNV<2> matrix(uint rows, uint cols, uint alignment) {
    tensorLayoutNV<2> whole = setTensorLayoutDimensionNV(createTensorLayoutNV(2), rows, cols);
    return setTensorLayoutStrideNV(whole, cols & -alignment, 1u);
}
#define SLICE(whole, top, left) sliceTensorLayoutNV(whole, top, SIDE, left, SIDE)

float scaled(ELEMENT, const in uint top, const in uint source) {
    return SCALED(value, top + r, source + c);
}
float swiglu(ELEMENT, const in float second) { return SWIGLU(value, second); }
float gated(ELEMENT, const in uint left) { return gate[left + c] * value; }

void store(Results values, uint top, uint left) {
    tensorLayoutNV<2> place = SLICE(matrix(p.rows, p.cols, 4u), top, left & -4u);
    if (p.gated != 0u) {
        Results earlier;
        coopMatLoadTensorNV(earlier, residual, 0u, place);
        coopMatPerElementNV(values, values, gated, left);
        values = earlier + values;
    }
    coopMatStoreTensorNV(values, result, 0u, place);
}

void main() {
    uint width = 2u * SIDE >> p.swiglu, across = (p.cols + width - 1u) / width;
    uint top = min(BLOCK / across * SIDE, p.rows - SIDE);
    uint left = min(BLOCK % across * width, p.cols - width);
    uint other = left + (p.swiglu != 0u ? p.cols : SIDE), steps = p.words / (SIDE / 4u);
    tensorLayoutNV<2> of_q = matrix(p.rows, steps * SIDE, SIDE);
    tensorLayoutNV<2> of_weight = matrix(PRODUCT_COLS, steps * SIDE, SIDE);
    tensorViewNV<2, false, 1, 0> transposed = createTensorViewNV(2, false, 1, 0);

    Tile(int, Accumulator) sums = Tile(int, Accumulator)(0), other_sums = sums;
    for (uint step = 0u; step < steps; step++) {
        Tile(int8_t, A) a;
        Tile(int8_t, B) b, other_b;
        coopMatLoadTensorNV(a, q, 0u, SLICE(of_q, top, step * SIDE));
        coopMatLoadTensorNV(b, weight, 0u, SLICE(of_weight, left, step * SIDE), transposed);
        coopMatLoadTensorNV(other_b, weight, 0u, SLICE(of_weight, other, step * SIDE), transposed);
        sums = coopMatMulAdd(a, b, sums);
        other_sums = coopMatMulAdd(a, other_b, other_sums);
    }

    Results first = Results(sums), second = Results(other_sums);
    coopMatPerElementNV(first, first, scaled, top, left);
    coopMatPerElementNV(second, second, scaled, top, other);
    if (p.swiglu != 0u) coopMatPerElementNV(first, first, swiglu, second);
    store(first, top, left);
    if (p.swiglu == 0u) store(second, top, other);
}
