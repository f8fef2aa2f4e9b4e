/* The source of every stock type: rows of the blocks that blocks.c describes. */
#include <string.h>

#include "blocks.h"
#include "random.h"
#include "source.h"

static const tmac_block_type *type_of(const tmac_tensor *t) { return &tmac_block_types[t->source]; }

static const char *complete(tmac_tensor *t) {
    const tmac_block_type *type = type_of(t);
    *t = (tmac_tensor){t->source, t->rows, t->cols, type->bits, type->group_cols, .zeros = tmac_has_offsets(type->factors)};
    return t->cols % type->cols ? "its rows do not split into whole blocks" : NULL;
}

static size_t row_bytes(const tmac_tensor *t) { return (size_t) (t->cols / type_of(t)->cols) * type_of(t)->bytes; }
static size_t bytes(const tmac_tensor *t) { return t->rows * row_bytes(t); }

/* The blocks that hold a column of eight rows. */
static void find_blocks(const tmac_tensor *t, const uint8_t *data, int32_t row, int32_t col, const uint8_t *blocks[8]) {
    size_t stride = row_bytes(t), within = (size_t) (col / type_of(t)->cols) * type_of(t)->bytes;
    for (int r = 0; r < 8; r++) blocks[r] = data + (row + r < t->rows ? row + r : t->rows - 1) * stride + within;
}

/* The product moves bit 0 of a word's four bytes to bits 28 to 31. */
static void store_planes(const uint32_t codes[8][TMAC_STRIP_COLS / 4], int bits, int row, tmac_strip *strip) {
    for (int quad = 0, quads = strip->quads; quad < quads; quad++) {
        uint32_t words[8];
        for (int r = 0; r < 8; r++) words[r] = codes[r][quad];
        for (int plane = 0; plane < bits; plane++)
            for (int r = 0; r < 8; r++)
                strip->nibbles[plane][quad][row + r] = (words[r] >> plane & 0x01010101u) * 0x10204080u >> 28;
    }
}

static void read_codes(const tmac_tensor *t, const uint8_t *data, tmac_strip *strip) {
    const tmac_block_type *type = type_of(t);
    for (int row = 0; row < strip->rows; row += 8) {
        const uint8_t *blocks[8];
        uint32_t codes[8][TMAC_STRIP_COLS / 4];
        find_blocks(t, data, strip->first_row + row, 4 * strip->first_quad, blocks);
        for (int r = 0; r < 8; r++)
            for (int col = 0; col < 4 * strip->quads; col += type->cols, blocks[r] += type->bytes)
                type->unpack(blocks[r], (uint8_t *) codes[r] + col);
        store_planes(codes, type->bits, row, strip);
    }
}

static _Float16 half_at(const uint8_t *at) {
    _Float16 value;
    return memcpy(&value, at, 2), value;
}

static void read_factors(const tmac_tensor *t, const uint8_t *data, int32_t row, int32_t group, float scales[8],
                         float offsets[8]) {
    const tmac_block_type *type = type_of(t);
    const uint8_t *blocks[8];
    find_blocks(t, data, row, group * type->group_cols, blocks);
    float midpoint = ((1 << type->bits) - 1) / 2.0f;
    for (int r = 0; r < 8; r++) {
        scales[r] = type->scale_per_d * (float) half_at(blocks[r] + type->d_at);
        if (type->factors == TMAC_FACTORS_ZEROS)
            offsets[r] = midpoint * scales[r] + (float) half_at(blocks[r] + type->min_at);
        else offsets[r] = type->factors == TMAC_FACTORS_CENTRED ? 0 : -0.5f * scales[r];
    }
}

static void read_super_block(const tmac_tensor *t, const uint8_t *data, int32_t row, int32_t col, tmac_super_block *out) {
    const tmac_block_type *type = type_of(t);
    const uint8_t *blocks[8];
    find_blocks(t, data, row, col, blocks);
    for (int r = 0; r < 8; r++) {
        out->d[r] = half_at(blocks[r] + type->d_at);
        out->m[r] = tmac_has_offsets(type->factors) ? half_at(blocks[r] + type->min_at) : 0;
        for (int group = 0, groups = type->cols / type->group_cols; group < groups; group++) {
            int scale, min;
            type->multipliers(blocks[r], group, &scale, &min);
            out->scales[group][r] = scale, out->mins[group][r] = min;
        }
    }
}

static void fit_sample(tmac_tensor *t) {
    t->cols = (t->cols + type_of(t)->cols - 1) / type_of(t)->cols * type_of(t)->cols;
    complete(t);
}

/* The minimums put the weights about 0, as a quantizer would. */
static void mend_random(const tmac_tensor *t, uint8_t *data, uint64_t *random) {
    const tmac_block_type *type = type_of(t);
    float min_per_d = ((1 << type->bits) - 1) / (type->multipliers ? 2.0f : -2.0f);
    for (uint8_t *block = data, *end = data + bytes(t); block < end; block += type->bytes) {
        _Float16 d = tmac_random_between(random, 0.01f, 0.03f), min = min_per_d * tmac_random_between(random, 0.01f, 0.03f);
        if (tmac_has_offsets(type->factors)) memcpy(block + type->min_at, &min, 2);
        memcpy(block + type->d_at, &d, 2);
    }
}

static void dequantize_row(const tmac_tensor *t, const uint8_t *data, int32_t row, float *weights) {
    const tmac_block_type *type = type_of(t);
    const uint8_t *block = data + row * row_bytes(t);
    for (int first = 0; first < t->cols; first += type->cols, block += type->bytes)
        for (int col = 0; col < type->cols; col++) weights[first + col] = type->weight(block, col);
}

const tmac_source_reader tmac_stock_reader = {
    complete, bytes, read_codes, read_factors, read_super_block, fit_sample, mend_random, dequantize_row,
};
