/* ggml's Q2_0: W = d * (c - 1), in blocks of 64 columns.
 *
 * It is read as code = 3 - c and scale = -d, which gives the same weights: -d * (3 - c - 1.5) + d / 2. The offset is
 * then -scale / 2, and takes neither memory nor time.
 */
#include <string.h>

#include "random.h"
#include "source.h"

#define BLOCK_COLS 64

typedef struct __attribute__((packed)) {
    _Float16 d;
    uint8_t quads[BLOCK_COLS / 4]; /* four codes each, the first in the lowest bits */
} block;

static const char *complete(tmac_tensor *t) {
    *t = (tmac_tensor){.source = t->source, .rows = t->rows, .cols = t->cols, .bits = 2, .group_size = BLOCK_COLS};
    return t->cols % BLOCK_COLS ? "its blocks have 64 columns" : NULL;
}

static size_t bytes(const tmac_tensor *t) { return (size_t) t->rows * (t->cols / BLOCK_COLS) * sizeof(block); }

static const block *row_of(const tmac_tensor *t, const uint8_t *data, int32_t row) {
    return (const block *) data + (size_t) (row < t->rows ? row : t->rows - 1) * (t->cols / BLOCK_COLS);
}

/* In each byte: for j in 0..3, bit j of the result = bit 2j of the word. */
static uint64_t even_bits(uint64_t word) {
    word &= 0x5555555555555555ull;
    word = (word | word >> 1) & 0x3333333333333333ull;
    return (word | word >> 2) & 0x0f0f0f0f0f0f0f0full;
}

static void read_codes(const tmac_tensor *t, const uint8_t *data, tmac_strip *strip) {
    enum { QUADS = BLOCK_COLS / 4 };
    for (int row = 0; row < strip->rows; row += 8) {
        const block *blocks[8];
        for (int r = 0; r < 8; r++) blocks[r] = row_of(t, data, strip->first_row + row + r) + strip->first_quad / QUADS;
        for (int quad = 0; quad < strip->quads; quad++) {
            uint64_t eight_rows = 0;
            for (int r = 0; r < 8; r++) eight_rows |= (uint64_t) blocks[r][quad / QUADS].quads[quad % QUADS] << 8 * r;
            for (int plane = 0; plane < 2; plane++) {
                uint64_t nibbles = even_bits(~eight_rows >> plane); /* inverting both bits gives 3 - c */
                memcpy(&strip->nibbles[plane][quad][row], &nibbles, 8);
            }
        }
    }
}

static void read_factors(const tmac_tensor *t, const uint8_t *data, int32_t row, int32_t group, float scales[8],
                         float offsets[8]) {
    for (int r = 0; r < 8; r++) {
        float d = row_of(t, data, row + r)[group].d;
        scales[r] = -d, offsets[r] = 0.5f * d;
    }
}

static void fit_sample(tmac_tensor *t) { (void) t; }

static void mend_random(const tmac_tensor *t, uint8_t *data, uint64_t *random) {
    for (size_t i = 0; i < bytes(t) / sizeof(block); i++)
        ((block *) data)[i].d = (_Float16) tmac_random_between(random, 0.01f, 0.03f);
}

static void dequantize_row(const tmac_tensor *t, const uint8_t *data, int32_t row, float *weights) {
    for (int col = 0; col < t->cols; col++) {
        const block *own = row_of(t, data, row) + col / BLOCK_COLS;
        int c = own->quads[col % BLOCK_COLS / 4] >> 2 * (col % 4) & 3;
        weights[col] = (float) own->d * (c - 1);
    }
}

const tmac_source_reader tmac_q2_0_reader = {
    "Q2_0", complete, bytes, read_codes, read_factors, fit_sample, mend_random, dequantize_row,
};
