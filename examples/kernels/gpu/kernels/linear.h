/* The linear layer without matrix units. A block makes THREADS / 2 rows by 64 columns, and each
   thread 8 by 4 of them. Rows past the edge repeat the last one and are not stored. */
KERNEL(linear, LINEAR_ARRAYS(uint), LINEAR_SIZES,
       SHARED(uint q_tile[THREADS / 2u * 17u]) SHARED(uint weight_tile[64 * 17]))
    Index across = (PRODUCT_COLS + 63u) / 64u;
    Index top = BLOCK / across * (THREADS / 2u), left = BLOCK % across * 64u;
    uint lane = THREAD % 16u, band = THREAD / 16u;

    int sums[8][4];
    UNROLLED for (uint r = 0u; r < 8u; r++)
        UNROLLED for (uint c = 0u; c < 4u; c++) sums[r][c] = 0;

    for (Index word = lane; word - lane < p.words; word += 16u) {
        UNROLLED for (uint r = 0u; r < 8u; r++)
            q_tile[(8u * band + r) * 17u + lane] =
                q[min(top + 8u * band + r, p.rows - 1u) * p.words + word];
        for (uint c = band; c < 64u; c += THREADS / 16u)
            weight_tile[c * 17u + lane] = weight[WEIGHT_ROW(left + c) * p.words + word];
        BARRIER;
        for (uint k = 0u; k < 16u; k++) {
            UNROLLED for (uint r = 0u; r < 8u; r++) {
                uint a = q_tile[(8u * band + r) * 17u + k];
                UNROLLED for (uint c = 0u; c < 4u; c++) {
                    uint b = weight_tile[(c / 2u * 32u + 2u * lane + c % 2u) * 17u + k];
                    sums[r][c] = dot4(a, b, sums[r][c]);
                }
            }
        }
        BARRIER;
    }

    UNROLLED for (uint r = 0u; r < 8u; r++) {
        UNROLLED for (uint c = 0u; c < 4u; c += 2u) {
            Index row = top + 8u * band + r, col = left + 16u * c + 2u * lane;
            FINISH(row, col, sums[r][c], sums[r][c + 1u])
        }
    }
END
