/* INT_N with levels: W = unit * scale * (level[code] - zero_point). docs/formats.md gives the bytes. */
#include <math.h>
#include <string.h>

#include "half.h"
#include "int_n.h"
#include "random.h"

#define MAX_LEVELS 16
#define LARGEST_BYTE 127
#define TRIED_STEPS 12 /* with fewer steps than the most, the levels may lie nearer to whole ones */

static bool is_for_each_row(const tmac_tensor *t) { return t->source == TMAC_SOURCE_INT_N_ROW_LEVELS; }
static size_t level_count(const tmac_tensor *t) { return (size_t) (is_for_each_row(t) ? t->rows : 1) << t->bits; }
static size_t half_offset(const tmac_tensor *t, size_t index) { return tmac_int_n_code_bytes(t) + 2 * index; }
static size_t unit_offset(const tmac_tensor *t) { return half_offset(t, tmac_int_n_floats(t) + level_count(t)); }
static size_t bytes(const tmac_tensor *t) { return unit_offset(t) + sizeof(float) + tmac_map_bytes(t); }

static const char *complete(tmac_tensor *t) {
    if (!t->group_size) return "levels need grouped scales";
    if (is_for_each_row(t) && t->bits != 2) return "only rows of 2 bits have levels of their own";
    return tmac_int_n_reader.complete(t);
}

/* Any two levels are evenly spaced about some offset, so 1 bit takes the usual kernels. */
static bool fits(const tmac_tensor *t, const tmac_format *f) {
    if (f->own_levels != (t->bits > 1) || f->bits != t->bits || t->group_size % f->group_cols) return false;
    if (f->scales == TMAC_SCALES_ROW) return t->group_size == t->cols;
    const tmac_offsets offsets = t->zeros || t->bits == 1 ? TMAC_OFFSETS_STORED : TMAC_OFFSETS_ZERO;
    return f->scales == TMAC_SCALES_FLOAT16 && f->offsets == offsets;
}

static float half_at(const tmac_tensor *t, const uint8_t *data, size_t index) {
    uint16_t bits;
    memcpy(&bits, data + half_offset(t, index), sizeof bits);
    return tmac_half_value(bits);
}

static float unit_of(const tmac_tensor *t, const uint8_t *data) {
    float unit;
    memcpy(&unit, data + unit_offset(t), sizeof unit);
    return unit;
}

static int32_t tensor_row(const tmac_tensor *t, const tmac_strip *strip, int row) {
    return strip->first_row + row < t->rows ? strip->first_row + row : t->rows - 1;
}

/* The product for rows' levels needs their mean to be 0. For the others, the middle leaves the finest step. */
static float centre_of(const tmac_format *f, const float *levels) {
    float sum = 0, least = levels[0], most = levels[0];
    for (int code = 0; code < 1 << f->bits; code++) {
        sum += levels[code];
        if (levels[code] < least) least = levels[code];
        if (levels[code] > most) most = levels[code];
    }
    return f->bits <= 2 ? sum / (1 << f->bits) : (least + most) / 2;
}

/* For a magnitude under 2^22. */
static float nearest_whole(float value) { return (float) (int) (value + (value < 0 ? -0.5f : 0.5f)); }

static float step_for(const float *levels, int count, int tries) {
    float peak = 0, best = 0, least_error = INFINITY;
    for (int code = 0; code < count; code++) peak = fabsf(levels[code]) > peak ? fabsf(levels[code]) : peak;
    for (int steps = LARGEST_BYTE; peak > 0 && steps > LARGEST_BYTE - tries; steps--) {
        const float step = peak / steps;
        float error = 0;
        for (int code = 0; code < count; code++) {
            const float miss = levels[code] - step * nearest_whole(levels[code] / step);
            error += miss * miss;
        }
        if (error >= least_error) continue;
        least_error = error;
        best = step;
    }
    return best;
}

/* A level that is not finite makes the step NaN, and with it the scales and offsets, which the caller checks. */
static void read_levels(const tmac_tensor *t, const uint8_t *data, const tmac_format *f, tmac_strip *strip, int row) {
    const int count = 1 << t->bits, first_byte = tmac_has_row_levels(f) ? 4 * row : 0;
    const size_t first = tmac_int_n_floats(t) + (is_for_each_row(t) ? 4 * tensor_row(t, strip, row) : 0);
    float levels[MAX_LEVELS] = {0}, sum = 0;
    for (int code = 0; code < count; code++) {
        levels[code] = half_at(t, data, first + code);
        sum += levels[code];
    }
    strip->level_centres[row] = f->offsets == TMAC_OFFSETS_STORED ? centre_of(f, levels) : 0;
    for (int code = 0; code < count; code++) levels[code] -= strip->level_centres[row];
    if (!f->own_levels || !isfinite(sum)) {
        strip->level_steps[row] = isfinite(sum) ? levels[1] - levels[0] : NAN;
        return;
    }
    const float step = strip->level_steps[row] = step_for(levels, count, tmac_has_row_levels(f) ? 1 : TRIED_STEPS);
    for (int code = 0; step > 0 && code < count; code++) {
        const float steps = levels[code] / step, whole = nearest_whole(steps);
        strip->levels[0][first_byte + code] = (int8_t) whole;
        strip->levels[1][first_byte + code] = (int8_t) nearest_whole((steps - whole) * TMAC_FINE_STEPS);
    }
}

typedef struct {
    float scale, offset;
} qparams;

static qparams qparams_of(const tmac_tensor *t, const uint8_t *data, const tmac_strip *strip, int row, int32_t group) {
    const size_t index = ((size_t) tensor_row(t, strip, row) * (t->cols / t->group_size) + group) * (1 + t->zeros);
    const float scale = half_at(t, data, index), zero_point = t->zeros ? half_at(t, data, index + 1) : 0;
    const float unit = unit_of(t, data);
    return (qparams){scale * strip->level_steps[row] * unit, scale * (strip->level_centres[row] - zero_point) * unit};
}

static float largest_qparam(const tmac_tensor *t, const uint8_t *data, const tmac_strip *strip, int row) {
    float largest = 0;
    for (int32_t group = 0; group < t->cols / t->group_size; group++) {
        const qparams own = qparams_of(t, data, strip, row, group);
        const float size = fabsf(own.scale) > fabsf(own.offset) ? fabsf(own.scale) : fabsf(own.offset);
        if (size > largest && size < INFINITY) largest = size;
    }
    return largest;
}

static void read_row_scales(const tmac_tensor *t, const uint8_t *data, const tmac_format *f, tmac_strip *strip) {
    memset(strip->levels, 0, sizeof strip->levels);
    for (int row = 0; row < strip->rows; row++) {
        if (row == 0 || tmac_has_row_levels(f)) {
            read_levels(t, data, f, strip, row);
        } else {
            strip->level_centres[row] = strip->level_centres[0];
            strip->level_steps[row] = strip->level_steps[0];
        }
        const qparams first = qparams_of(t, data, strip, row, 0);
        strip->row_scales[row] =
            f->scales == TMAC_SCALES_ROW ? first.scale : tmac_row_scale_for(largest_qparam(t, data, strip, row));
        strip->row_offsets[row] = first.offset;
    }
}

static void read_strip(const tmac_tensor *t, const uint8_t *data, const tmac_format *f, tmac_strip *strip) {
    tmac_int_n_read_codes(t, data, strip);
    for (int group = 0; f->scales != TMAC_SCALES_ROW && group < strip->cols / f->group_cols; group++) {
        const int32_t own_group = (strip->first_col + group * f->group_cols) / t->group_size;
        for (int row = 0; row < strip->rows; row++) {
            const qparams own = qparams_of(t, data, strip, row, own_group);
            strip->scales[group][row] = tmac_half_bits(own.scale / strip->row_scales[row]);
            strip->offsets[group][row] = tmac_half_bits(own.offset / strip->row_scales[row]);
        }
    }
}

static void fit_sample(tmac_tensor *t) { tmac_int_n_reader.fit_sample(t); }

/* The levels are in no order, and about as large in every row. */
static void make_random_valid(const tmac_tensor *t, uint8_t *data, uint64_t *random) {
    const size_t floats = tmac_int_n_floats(t);
    for (size_t i = 0; i < floats + level_count(t); i++) {
        float value = tmac_random_between(random, 0.01f, 0.03f);
        if (i >= floats) value = tmac_random_between(random, 0.2f, 1) * (tmac_random_word(random) >> 9 & 1 ? 1 : -1);
        else if (t->zeros && i % 2) value = tmac_random_between(random, -0.2f, 0.1f);
        memcpy(data + half_offset(t, i), &(uint16_t){tmac_half_bits(value)}, 2);
    }
    memcpy(data + unit_offset(t), &(float){2}, sizeof(float));
}

static void dequantize_row(const tmac_tensor *t, const uint8_t *data, int32_t row, float *weights) {
    const size_t groups = t->cols / t->group_size, per_group = 1 + t->zeros;
    const size_t levels = t->rows * groups * per_group + (is_for_each_row(t) ? 4 * row : 0);
    tmac_int_n_row_codes(t, data, row, weights);
    for (int col = 0; col < t->cols; col++) {
        const size_t scale = (row * groups + col / t->group_size) * per_group;
        const float zero_point = t->zeros ? half_at(t, data, scale + 1) : 0;
        weights[col] =
            unit_of(t, data) * half_at(t, data, scale) * (half_at(t, data, levels + (int) weights[col]) - zero_point);
    }
}

const tmac_source_reader tmac_own_levels_reader = {
    complete, bytes, fits, read_row_scales, read_strip, fit_sample, make_random_valid, dequantize_row,
};
