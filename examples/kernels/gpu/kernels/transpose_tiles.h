/* Transposes a tile of 64 x 64 through shared memory. The XOR spreads a column over the memory
   banks without padding, so the tile fits the 16 KiB that every Vulkan device has. */
#define TILE_BURST (THREADS < 128u ? 32u : 4096u / THREADS) /* The whole tile, where it fits. */

KERNEL(transpose_tiles, WRITE(0, uint, result) READ(1, uint, x), Index rows; Index cols;,
       SHARED(uint tile[64 * 64]))
    Index down = (p.rows + 63u) / 64u, across = (p.cols + 63u) / 64u;
    Index matrix = BLOCK / (down * across) * p.rows * p.cols;
    Index top = BLOCK % down * 64u, left = BLOCK / down % across * 64u;
    Index source = matrix + top * p.cols + left, target = matrix + left * p.rows + top;
    uint height = CAST(uint, min(p.rows - top, CAST(Index, 64)));
    uint width = CAST(uint, min(p.cols - left, CAST(Index, 64)));

    /* A tile with no more values than threads needs no staging. The loops below then do not run. */
    if (height * width <= THREADS) {
        uint row = THREAD / width, col = THREAD % width;
        if (row < height) result[target + col * p.rows + row] = x[source + row * p.cols + col];
        height = width = 0u;
    }
    for (uint first = THREAD; first < 64u * height; first += TILE_BURST * THREADS) {
        uint values[TILE_BURST];
        UNROLLED for (uint i = 0u; i < TILE_BURST; i++) {
            uint row = (first + i * THREADS) / 64u, col = (first + i * THREADS) % 64u;
            values[i] = row < height && col < width ? x[source + row * p.cols + col] : 0u;
        }
        UNROLLED for (uint i = 0u; i < TILE_BURST; i++) {
            uint at = first + i * THREADS;
            tile[at ^ (at / 64u)] = values[i];
        }
    }
    BARRIER;
    for (uint first = THREAD; first < 64u * width; first += BURST * THREADS) {
        UNROLLED for (uint i = 0u; i < BURST; i++) {
            uint col = (first + i * THREADS) / 64u, row = (first + i * THREADS) % 64u;
            uint value = tile[64u * row + (col ^ row)];
            if (row < height && col < width) result[target + col * p.rows + row] = value;
        }
    }
END
