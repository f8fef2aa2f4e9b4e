/* T-MAC's INT_N: W = scale * (code - 2^(bits-1)) - zero. */
#include "int_n.h"

#include <math.h>
#include <string.h>

#include "half.h"
#include "random.h"

static const char *complete(tmac_tensor *t) {
    if (t->bits < 1 || t->bits > TMAC_MAX_PLANES) return "INT_N holds 1 to 4 bits";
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

static bool fits(const tmac_tensor *t, const tmac_format *f) {
    if (f->own_levels || f->bits != t->bits || tmac_group_cols(t) % f->group_cols) return false;
    if (f->scales == TMAC_SCALES_ROW) return tmac_group_cols(t) == t->cols;
    return f->scales == TMAC_SCALES_FLOAT16 && f->offsets == (t->zeros ? TMAC_OFFSETS_STORED : TMAC_OFFSETS_HALF_STEP);
}

typedef uint8_t eight_bytes __attribute__((vector_size(8), aligned(1)));
typedef uint32_t eight_words __attribute__((vector_size(32), aligned(4)));

/* The nibbles of eight rows for one quad fill half of eight neighbouring bytes, and are moved as one word. */
static void read_planes(const tmac_tensor *t, const uint8_t *data, tmac_strip *strip) {
    size_t offsets[TMAC_STRIP_COLS / 4];
    int32_t quads = strip->cols / 4, within = strip->first_col / 4 % t->kfactor;
    size_t block = quad_offset(t, strip->first_col / 4 - within);
    for (int quad = 0; quad < quads; quad++) {
        offsets[quad] = block + 16 * within;
        if (++within == t->kfactor) {
            within = 0;
            block += (size_t) t->bm * t->kfactor / 2;
        }
    }
    for (int row = 0; row < strip->rows; row += 8) {
        for (int plane = 0; plane < t->bits; plane++) {
            const int32_t plane_row = plane_row_of(t, within_rows(t, strip->first_row + row), plane);
            const uint8_t *start = data + plane_offset(t, plane_row);
            for (int quad = 0; quad < quads; quad++) {
                uint64_t word;
                memcpy(&word, start + offsets[quad], 8);
                word = word >> plane_shift(plane_row) & 0x0f0f0f0f0f0f0f0full;
                memcpy(&strip->planes[plane][quad][row], &word, 8);
            }
        }
    }
}

/* The product spreads a nibble's bits over four bytes. */
static void make_codes(int bits, tmac_strip *strip) {
    memset(strip->codes, 0, sizeof strip->codes);
    for (int plane = 0, quads = strip->cols / 4, rows = strip->rows; plane < bits; plane++)
        for (int quad = 0; quad < quads; quad++)
            for (int first = 0; first < rows; first += 8)
                *(eight_words *) &strip->codes[quad][first] |=
                    (__builtin_convertvector(*(eight_bytes *) &strip->planes[plane][quad][first], eight_words) *
                         0x00204081 &
                     0x01010101)
                    << plane;
}

void tmac_int_n_read_codes(const tmac_tensor *t, const uint8_t *data, tmac_strip *strip) {
    read_planes(t, data, strip);
    if (!(strip->has_planes = strip->wants_planes)) make_codes(t->bits, strip);
}

/* The midpoint lies half a step under 2^(bits-1). */
static void read_qparams(const tmac_tensor *t, const uint8_t *data, int32_t row, int32_t group, float scales[8],
                         float offsets[8]) {
    const uint8_t *at = scale_of(t, data, within_rows(t, row), group);
    float own[8], zeros[8] = {0};
    if (t->group_size) memcpy(own, at, 32);
    for (int r = 0; !t->group_size && r < 8; r++) memcpy(&own[r], at, 4);
    if (t->zeros) memcpy(zeros, at + 32, 32);
    memcpy(scales, own, 32);
    for (int r = 0; r < 8; r++) offsets[r] = -0.5f * own[r] - zeros[r];
}

float tmac_row_scale_for(float largest_qparam) {
    int exponent;
    frexpf(largest_qparam, &exponent);
    return ldexpf(1, exponent - 15 < -126 ? -126 : exponent - 15);
}

static void choose_row_scales(const tmac_tensor *t, const uint8_t *data, int32_t row, float row_scales[8]) {
    float largest[8] = {0}, scales[8], offsets[8];
    for (int group = 0, groups = t->cols / tmac_group_cols(t); group < groups; group++) {
        read_qparams(t, data, row, group, scales, offsets);
        for (int r = 0; r < 8; r++) {
            float size = fabsf(scales[r]) > fabsf(offsets[r]) ? fabsf(scales[r]) : fabsf(offsets[r]);
            largest[r] = size > largest[r] && size < INFINITY ? size : largest[r];
        }
    }
    for (int r = 0; r < 8; r++) row_scales[r] = tmac_row_scale_for(largest[r]);
}

static void read_row_scales(const tmac_tensor *t, const uint8_t *data, const tmac_format *f, tmac_strip *strip) {
    for (int row = 0; row < strip->rows; row += 8) {
        if (f->scales != TMAC_SCALES_ROW) choose_row_scales(t, data, strip->first_row + row, strip->row_scales + row);
        else read_qparams(t, data, strip->first_row + row, 0, strip->row_scales + row, strip->row_offsets + row);
    }
}

static void read_strip(const tmac_tensor *t, const uint8_t *data, const tmac_format *f, tmac_strip *strip) {
    tmac_int_n_read_codes(t, data, strip);
    for (int group = 0; f->scales != TMAC_SCALES_ROW && group < strip->cols / f->group_cols; group++) {
        for (int row = 0; row < strip->rows; row += 8) {
            float scales[8], offsets[8];
            const int32_t own_group = (strip->first_col + group * f->group_cols) / tmac_group_cols(t);
            read_qparams(t, data, strip->first_row + row, own_group, scales, offsets);
            for (int r = 0; r < 8; r++) {
                strip->scales[group][row + r] = tmac_half_bits(scales[r] / strip->row_scales[row + r]);
                strip->offsets[group][row + r] = tmac_half_bits(offsets[r] / strip->row_scales[row + r]);
            }
        }
    }
}

static void fit_sample(tmac_tensor *t) {
    t->bm = 32 * t->bits;
    t->kfactor = 8;
}

static void make_random_valid(const tmac_tensor *t, uint8_t *data, uint64_t *random) {
    for (size_t i = 0; i < tmac_int_n_floats(t); i++) {
        bool is_zero = t->zeros && i / 8 % 2;
        float value = is_zero ? tmac_random_between(random, -0.03f, 0.01f) : tmac_random_between(random, 0.01f, 0.03f);
        memcpy(data + tmac_int_n_code_bytes(t) + 4 * i, &value, 4);
    }
}

void tmac_int_n_row_codes(const tmac_tensor *t, const uint8_t *data, int32_t row, float *codes) {
    memset(codes, 0, t->cols * sizeof(float));
    for (int plane = 0; plane < t->bits; plane++) {
        int32_t plane_row = plane_row_of(t, row, plane);
        const uint8_t *start = data + plane_offset(t, plane_row);
        for (int quad = 0; quad < t->cols / 4; quad++) {
            int nibble = start[quad_offset(t, quad)] >> plane_shift(plane_row);
            for (int j = 0; j < 4; j++) codes[4 * quad + j] += (nibble >> j & 1) << plane;
        }
    }
}

static void dequantize_row(const tmac_tensor *t, const uint8_t *data, int32_t row, float *weights) {
    tmac_int_n_row_codes(t, data, row, weights);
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
    complete, bytes, fits, read_row_scales, read_strip, fit_sample, make_random_valid, dequantize_row,
};
