/* T-MAC's INT_N: W = scale * (code - 2^(bits-1)) - zero. */
#include "int_n.h"

#include <string.h>

#include "random.h"

#define LOW_NIBBLES 0x0f0f0f0f0f0f0f0full

static const char *complete(tmac_tensor *t) {
    if (t->bits < 1 || t->bits > TMAC_MAX_BITS) return "INT_N holds 1 to 4 bits";
    if (t->inputs < 0 || t->inputs > t->cols) return "there are more inputs than columns";
    if (t->group_size < 0 || (t->group_size && t->cols % t->group_size)) return "the groups do not divide the columns";
    if (t->zeros < 0 || t->zeros > 1 || (t->zeros && !t->group_size)) return "zeros need grouped scales";
    if (t->bm < 32 || t->bm % 32 || t->bm % (8 * t->bits) || t->rows * t->bits % t->bm)
        return "bm does not tile the rows";
    if (t->kfactor < 1 || t->kfactor > t->cols || tmac_group_cols(t) % (4 * t->kfactor))
        return "kfactor does not tile the groups";
    return NULL;
}

static size_t bytes(const tmac_tensor *t) {
    return tmac_int_n_code_bytes(t) + 4 * tmac_int_n_floats(t) + tmac_map_bytes(t);
}

/* A nibble lies at byte `plane_offset + quad_offset`, `plane_shift` bits up. */
static int32_t plane_row_of(const tmac_tensor *t, int32_t row, int plane) {
    return row / 8 * 8 * t->bits + 8 * plane + row % 8;
}

static size_t plane_offset(const tmac_tensor *t, int32_t plane_row) {
    return plane_row / t->bm * ((size_t) t->bm * t->cols / 8) + (size_t) (plane_row % t->bm / 32) * 16 * t->kfactor +
           plane_row % 16;
}

static int plane_shift(int32_t plane_row) { return plane_row % 32 < 16 ? 0 : 4; }

static size_t quad_offset(const tmac_tensor *t, int32_t quad) {
    return (size_t) (quad / t->kfactor) * t->bm * t->kfactor / 2 + quad % t->kfactor * 16;
}

/* Where a scale lies. Its zero, if any, is 8 floats further on. */
static const uint8_t *scale_of(const tmac_tensor *t, const uint8_t *data, int32_t row, int32_t group) {
    const uint8_t *floats = data + tmac_int_n_code_bytes(t);
    if (!t->group_size) return floats;
    int32_t tile_rows = t->bm / t->bits, r = row % tile_rows;
    size_t base = ((size_t) (row / tile_rows) * (t->cols / t->group_size) + group) * tile_rows;
    return floats + 4 * (t->zeros ? 2 * base + r / 8 * 16 + r % 8 : base + r);
}

static int32_t within_rows(const tmac_tensor *t, int32_t row) { return row < t->rows ? row : t->rows - 8; }

/* The nibbles of eight rows for one quad fill half of eight neighbouring bytes, and are moved as one word. */
static void read_codes(const tmac_tensor *t, const uint8_t *data, tmac_strip *strip) {
    size_t offsets[TMAC_STRIP_COLS / 4];
    int32_t quads = strip->quads, within = strip->first_quad % t->kfactor;
    size_t block = quad_offset(t, strip->first_quad - within);
    for (int quad = 0; quad < quads; quad++) {
        offsets[quad] = block + 16 * within;
        if (++within == t->kfactor) within = 0, block += (size_t) t->bm * t->kfactor / 2;
    }
    for (int row = 0; row < strip->rows; row += 8) {
        for (int plane = 0; plane < t->bits; plane++) {
            int32_t plane_row = plane_row_of(t, within_rows(t, strip->first_row + row), plane);
            const uint8_t *start = data + plane_offset(t, plane_row);
            for (int quad = 0; quad < quads; quad++) {
                uint64_t word;
                memcpy(&word, start + offsets[quad], 8);
                word = word >> plane_shift(plane_row) & LOW_NIBBLES;
                memcpy(&strip->nibbles[plane][quad][row], &word, 8);
            }
        }
    }
}

/* The midpoint lies half a step under 2^(bits-1). */
static void read_factors(const tmac_tensor *t, const uint8_t *data, int32_t row, int32_t group, float scales[8],
                         float offsets[8]) {
    const uint8_t *at = scale_of(t, data, within_rows(t, row), group);
    float own[8], zeros[8] = {0};
    if (t->group_size) memcpy(own, at, 32);
    for (int r = 0; !t->group_size && r < 8; r++) memcpy(&own[r], at, 4);
    if (t->zeros) memcpy(zeros, at + 32, 32);
    memcpy(scales, own, 32);
    for (int r = 0; r < 8; r++) offsets[r] = -0.5f * own[r] - zeros[r];
}

static void fit_sample(tmac_tensor *t) { t->bm = 32 * t->bits, t->kfactor = 8; }

static void mend_random(const tmac_tensor *t, uint8_t *data, uint64_t *random) {
    for (size_t i = 0; i < tmac_int_n_floats(t); i++) {
        bool is_zero = t->zeros && i / 8 % 2;
        float value = is_zero ? tmac_random_between(random, -0.03f, 0.01f) : tmac_random_between(random, 0.01f, 0.03f);
        memcpy(data + tmac_int_n_code_bytes(t) + 4 * i, &value, 4);
    }
}

static void dequantize_row(const tmac_tensor *t, const uint8_t *data, int32_t row, float *weights) {
    memset(weights, 0, t->cols * sizeof(float));
    for (int plane = 0; plane < t->bits; plane++) {
        int32_t plane_row = plane_row_of(t, row, plane);
        const uint8_t *start = data + plane_offset(t, plane_row);
        for (int quad = 0; quad < t->cols / 4; quad++) {
            int nibble = start[quad_offset(t, quad)] >> plane_shift(plane_row);
            for (int j = 0; j < 4; j++) weights[4 * quad + j] += (nibble >> j & 1) << plane;
        }
    }
    int width = tmac_group_cols(t);
    for (int group = 0; group < t->cols / width; group++) {
        float scale, zero = 0;
        memcpy(&scale, scale_of(t, data, row, group), 4);
        if (t->zeros) memcpy(&zero, scale_of(t, data, row, group) + 32, 4);
        for (int col = group * width; col < (group + 1) * width; col++)
            weights[col] = scale * (weights[col] - (1 << (t->bits - 1))) - zero;
    }
}

const tmac_source_reader tmac_int_n_reader = {
    complete, bytes, read_codes, read_factors, NULL, fit_sample, mend_random, dequantize_row,
};
