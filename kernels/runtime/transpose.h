/* Moves floats between rows and lanes, a small square at a time. */
#pragma once

#define SIDE 4

typedef float side __attribute__((vector_size(4 * SIDE), aligned(4)));

static inline void transpose(side square[SIDE]) {
    for (int pass = 0; pass < 2; pass++) {
        const side a = square[0], b = square[1], c = square[2], d = square[3];
        square[0] = __builtin_shufflevector(a, c, 0, 4, 1, 5);
        square[1] = __builtin_shufflevector(a, c, 2, 6, 3, 7);
        square[2] = __builtin_shufflevector(b, d, 0, 4, 1, 5);
        square[3] = __builtin_shufflevector(b, d, 2, 6, 3, 7);
    }
}

/* out[col * stride + i] = rows[i][col] */
static inline void into_lanes(const float *const rows[SIDE], int cols, float *out, int stride) {
    for (int col = 0; col < cols; col += SIDE) {
        side square[SIDE];
        for (int i = 0; i < SIDE; i++) square[i] = *(const side *) (rows[i] + col);
        transpose(square);
        for (int i = 0; i < SIDE; i++) *(side *) (out + (col + i) * stride) = square[i];
    }
}
