/* Copies rows of bytes to rows of another length, cut short or padded with zeros. */
KERNEL(resize_rows, WRITE(0, uint, result) READ(1, uint, x),
       Index rows; Index old_length; Index new_length;, NO_SHARED)
    Index word = BLOCK * THREADS + THREAD;
    uint bytes = 0u;
    for (uint i = 0u; i < 4u; i++) {
        Index row = (4u * word + i) / p.new_length, col = (4u * word + i) % p.new_length;
        Index at = row * p.old_length + col;
        if (row < p.rows && col < p.old_length)
            bytes |= (x[at / 4u] >> (at % 4u * 8u) & 255u) << (8u * i);
    }
    if (4u * word < p.rows * p.new_length) result[word] = bytes;
END
