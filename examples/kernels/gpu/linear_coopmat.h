/* The linear layer on Vulkan's cooperative matrices of 16 x 16 x 32. A block makes 128 x 128
   results and each of its four subgroups of 32 makes 64 x 64. */
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require

#define MatrixA coopmat<int8_t, gl_ScopeSubgroup, 16, 32, gl_MatrixUseA>
#define MatrixB coopmat<int8_t, gl_ScopeSubgroup, 32, 16, gl_MatrixUseB>
#define Sums coopmat<int, gl_ScopeSubgroup, 16, 16, gl_MatrixUseAccumulator>
#define BY_ROW gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMN gl_CooperativeMatrixLayoutColumnMajor

/* The stage holds 64 bytes of 128 rows of q, then of 128 rows of weights, padded against bank
   conflicts. The next stage waits in registers, which beats a second shared one. */
#define PITCH 5u
#define FETCH(step) \
    UNROLLED for (uint i = 0u; i < 4u; i++) { \
        uint row = THREAD / 4u + 32u * i, piece = 4u * (step) + THREAD % 4u; \
        fetched[i] = q[min(top + row, p.rows - 1u) * pieces + piece]; \
        fetched[4u + i] = weight[WEIGHT_ROW(left + row) * pieces + piece]; \
    }

KERNEL(linear_coopmat, LINEAR_ARRAYS(uvec4), LINEAR_SIZES,
       SHARED(uvec4 stage[256u * PITCH]) SHARED(int finished[4 * 256]))
    uint across = (PRODUCT_COLS + 127u) / 128u;
    uint top = BLOCK / across * 128u, left = BLOCK % across * 128u;
    uint warp_row = gl_SubgroupID / 2u * 64u, warp_col = gl_SubgroupID % 2u * 64u;
    uint pieces = p.words / 4u, steps = pieces / 4u;

    Sums sums[4][4];
    UNROLLED for (uint r = 0u; r < 4u; r++)
        UNROLLED for (uint c = 0u; c < 4u; c++) sums[r][c] = Sums(0);

    uvec4 fetched[8];
    FETCH(0u)
    [[dont_unroll]] for (uint done = 0u; done < steps; done++) {
        BARRIER;
        UNROLLED for (uint i = 0u; i < 8u; i++)
            stage[(THREAD / 4u + 32u * i) * PITCH + THREAD % 4u] = fetched[i];
        BARRIER;
        if (done + 1u < steps) FETCH(done + 1u)
        UNROLLED for (uint k = 0u; k < 4u; k += 2u) {
            MatrixB b[4];
            UNROLLED for (uint c = 0u; c < 4u; c++)
                coopMatLoad(b[c], stage, k + (128u + warp_col + 16u * c) * PITCH, PITCH, BY_COLUMN);
            UNROLLED for (uint r = 0u; r < 4u; r++) {
                MatrixA a;
                coopMatLoad(a, stage, k + (warp_row + 16u * r) * PITCH, PITCH, BY_ROW);
                UNROLLED for (uint c = 0u; c < 4u; c++)
                    sums[r][c] = coopMatMulAdd(a, b[c], sums[r][c]);
            }
        }
    }

    /* Which thread holds which sum is not specified, so they pass through shared memory. */
    uint own = 256u * gl_SubgroupID, lane = gl_SubgroupInvocationID;
    UNROLLED for (uint c = 0u; c < 4u; c++) {
        uint col = left + warp_col + 16u * c + lane % 8u * 2u;
        UNROLLED for (uint r = 0u; r < 4u; r++) {
            coopMatStore(sums[r][c], finished, own, 16u, BY_ROW);
            subgroupBarrier();
            UNROLLED for (uint i = 0u; i < 4u; i++) {
                uint at = 64u * i + 2u * lane, row = top + warp_row + 16u * r + at / 16u;
                FINISH(row, col, finished[own + at], finished[own + at + 1u])
            }
            subgroupBarrier();
        }
    }
END
