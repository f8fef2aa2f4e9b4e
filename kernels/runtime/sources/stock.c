/* The source of every stock type: rows of blocks. */
#include "blocks.h"
#include "random.h"

static const tmac_block_type *type_of(const tmac_tensor *t) { return &tmac_block_types[t->source]; }

static const char *complete(tmac_tensor *t) {
    const tmac_format *f = &type_of(t)->format;
    *t = (tmac_tensor){t->source, t->rows, t->cols, f->bits, f->group_cols, .zeros = tmac_has_offsets(f)};
    return t->cols % type_of(t)->cols ? "its rows do not split into whole blocks" : NULL;
}

static size_t row_bytes(const tmac_tensor *t) { return (size_t) (t->cols / type_of(t)->cols) * type_of(t)->bytes; }
static size_t bytes(const tmac_tensor *t) { return t->rows * row_bytes(t); }
static bool fits(const tmac_tensor *t, const tmac_format *f) { return !memcmp(f, &type_of(t)->format, sizeof *f); }

static void read_row_scales(const tmac_tensor *t, const uint8_t *data, const tmac_format *f, tmac_strip *strip) {
    for (int row = 0; row < strip->rows; row++) strip->row_scales[row] = type_of(t)->row_scale;
}

static void read_strip(const tmac_tensor *t, const uint8_t *data, const tmac_format *f, tmac_strip *strip) {
    const tmac_block_type *type = type_of(t);
    const int quads = type->cols / 4, groups = type->cols / f->group_cols, blocks = strip->cols / type->cols;
    const size_t stride = row_bytes(t), first = (size_t) (strip->first_col / type->cols) * type->bytes;
    tmac_block block = {0};
    for (int row = 0; row < strip->rows; row++) {
        const uint8_t *in =
            data + (strip->first_row + row < t->rows ? strip->first_row + row : t->rows - 1) * stride + first;
        for (int line = 0; line < blocks * type->bytes; line += 64)
            __builtin_prefetch(in + blocks * type->bytes + line);
        for (int index = 0; index < blocks; index++, in += type->bytes) {
            type->reader->read(in, &block);
            for (int quad = 0; quad < quads; quad += 8)
                for (int i = quad; i < quad + 8; i++)
                    memcpy(&strip->codes[index * quads + i][row], block.codes + 4 * i, 4);
            for (int group = 0; group < groups; group++) {
                strip->scales[index * groups + group][row] = block.scales[group];
                strip->offsets[index * groups + group][row] = block.offsets[group];
            }
        }
        strip->d[row] = block.d;
        strip->m[row] = block.m;
    }
}

static void fit_sample(tmac_tensor *t) {
    t->cols = (t->cols + type_of(t)->cols - 1) / type_of(t)->cols * type_of(t)->cols;
    complete(t);
}

/* The minimums put the weights about 0, as a quantizer would. Any multiplier is valid. */
static void make_block_valid(const tmac_format *f, tmac_block *block, uint64_t *random) {
    const float scale = tmac_random_between(random, 0.01f, 0.03f);
    const float minimum = ((1 << f->bits) - 1) / 2.0f * tmac_random_between(random, 0.01f, 0.03f);
    block->d = tmac_half_bits(scale);
    block->m = tmac_half_bits(minimum);
    for (int group = 0; group < TMAC_STRIP_GROUPS; group++) {
        if (f->scales == TMAC_SCALES_FLOAT16) {
            block->scales[group] = block->d;
            block->offsets[group] = block->m;
        }
        if (f->scales == TMAC_SCALES_E8M0) block->scales[group] = 120 + block->scales[group] % 3;
        if (f->scales == TMAC_SCALES_E4M3) block->scales[group] %= 24; /* with subnormal ones */
    }
}

static void make_random_valid(const tmac_tensor *t, uint8_t *data, uint64_t *random) {
    const tmac_block_type *type = type_of(t);
    tmac_block block = {0};
    for (uint8_t *at = data, *end = data + bytes(t); at < end; at += type->bytes) {
        if (tmac_is_grid(t->source)) {
            type->reader->put_d(at, tmac_half_bits(tmac_random_between(random, 0.01f, 0.03f)));
            continue;
        }
        type->reader->read(at, &block);
        make_block_valid(&type->format, &block, random);
        type->reader->write(&block, memset(at, 0, type->bytes));
    }
}

static void dequantize_row(const tmac_tensor *t, const uint8_t *data, int32_t row, float *weights) {
    const tmac_block_type *type = type_of(t);
    const uint8_t *block = data + row * row_bytes(t);
    for (int first = 0; first < t->cols; first += type->cols, block += type->bytes)
        for (int col = 0; col < type->cols; col++) weights[first + col] = type->reader->weight(block, col);
}

const tmac_source_reader tmac_stock_reader = {
    complete, bytes, fits, read_row_scales, read_strip, fit_sample, make_random_valid, dequantize_row,
};
