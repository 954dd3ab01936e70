/* The linear layer on tensor cores (sm_80 and up). A block makes 128 x 128 results and each of its
   four warps 64 x 64. A stage holds 64 bytes of 128 rows of q, then of 128 rows of weights. */
enum { STAGES = 3, STAGE_BYTES = 256 * 64 };

/* Where a row's 16-byte piece lies. The XOR puts eight rows of one piece in different banks. */
__device__ inline uint piece_offset(uint row, uint piece) {
    return 64 * row + 16 * (piece ^ (row / 2 % 4));
}

__device__ inline void copy_async(uint target, const uint4 *source) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(target), "l"(source));
}

__device__ inline void load_fragment(uint (&f)[4], uint source) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(f[0]), "=r"(f[1]), "=r"(f[2]), "=r"(f[3])
                 : "r"(source));
}

__device__ inline void multiply(int (&sum)[4], const uint (&a)[4], const uint *b) {
    asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+r"(sum[0]), "+r"(sum[1]), "+r"(sum[2]), "+r"(sum[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
}

KERNEL(linear_mma, LINEAR_ARRAYS(uint4), LINEAR_SIZES,
       SHARED(uint4 memory[STAGES * STAGE_BYTES / 16]))
    Index across = (PRODUCT_COLS + 127) / 128;
    Index top = BLOCK / across * 128, left = BLOCK % across * 128;
    uint lane = THREAD % 32, warp_row = THREAD / 64 * 64, warp_col = THREAD / 32 % 2 * 64;
    uint steps = p.words / 16, stages = __cvta_generic_to_shared(memory);

    const uint4 *sources[8];
    UNROLLED for (uint i = 0; i < 4; i++) {
        uint row = THREAD / 4 + 32 * i;
        sources[i] = q + min(top + row, p.rows - 1) * (p.words / 4) + THREAD % 4;
        sources[4 + i] = weight + WEIGHT_ROW(left + row) * (p.words / 4) + THREAD % 4;
    }
    auto fetch = [&](uint step) {
        uint target = stages + step % STAGES * STAGE_BYTES + piece_offset(THREAD / 4, THREAD % 4);
        if (step < steps)
            UNROLLED for (uint i = 0; i < 8; i++)
                copy_async(target + i * 32 * 64, sources[i] + 4 * step);
        asm volatile("cp.async.commit_group;");
    };

    int sums[4][8][4] = {};
    for (uint step = 0; step < STAGES - 1; step++) fetch(step);
    for (uint step = 0; step < steps; step++) {
        asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2));
        BARRIER;
        uint stage = stages + step % STAGES * STAGE_BYTES, a[2][4][4], b[2][4][4];
        UNROLLED for (uint k = 0; k < 2; k++) {
            uint a_at = piece_offset(warp_row + lane % 16, 2 * k + lane / 16);
            uint b_row = 128 + warp_col + lane / 16 * 8 + lane % 8;
            uint b_at = piece_offset(b_row, 2 * k + lane / 8 % 2);
            UNROLLED for (uint i = 0; i < 4; i++) {
                load_fragment(a[k][i], stage + a_at + i * 16 * 64);
                load_fragment(b[k][i], stage + b_at + i * 16 * 64);
            }
        }
        fetch(step + STAGES - 1);
        UNROLLED for (uint k = 0; k < 2; k++)
            UNROLLED for (uint r = 0; r < 4; r++)
                UNROLLED for (uint c = 0; c < 8; c++)
                    multiply(sums[r][c], a[k][r], b[k][c / 2] + c % 2 * 2);
    }

    /* Each call is compiled by itself, without the branches that its constants rule out. */
    auto finish = [&, p](Index swiglu, Index gated) mutable {
        p.swiglu = swiglu, p.gated = gated;
        UNROLLED for (uint r = 0; r < 8; r++) {
            UNROLLED for (uint c = 0; c < 8; c++) {
                Index row = top + warp_row + 8 * r + lane / 4;
                Index col = left + warp_col + 8 * c + lane % 4 * 2;
                FINISH(row, col, sums[r / 2][c][r % 2 * 2], sums[r / 2][c][r % 2 * 2 + 1])
            }
        }
    };
    if (p.swiglu) finish(1, p.gated);
    else if (p.gated) finish(0, 1);
    else finish(0, 0);
END
