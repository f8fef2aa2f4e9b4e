/* Writes a tile, which tmac_py/codegen/tile.py defines. */
#include "tile.h"

#include <math.h>

#include "layouts.h"

#define HALF_EXPONENT 0x7c00
#define E8M0_EXPONENT 0xff

/* A number is finite unless its exponent has every bit set. */
static bool are_finite(const uint16_t *numbers, int rows, uint16_t exponent) {
    bool is_any_full = false;
    for (int row = 0; row < rows; row++) is_any_full |= (numbers[row] & exponent) == exponent;
    return !is_any_full;
}

static bool write_halves(const uint16_t *numbers, int rows, uint8_t *out) {
    memcpy(out, numbers, 2 * rows);
    return are_finite(numbers, rows, HALF_EXPONENT);
}

static bool write_qparams(const tmac_format *f, const uint16_t *scales, const uint16_t *offsets, int rows,
                          uint8_t *restrict out) {
    switch (f->scales) {
    case TMAC_SCALES_ROW: return true;
    case TMAC_SCALES_FLOAT16:
        if (!tmac_has_offsets(f)) return write_halves(scales, rows, out);
        return write_halves(scales, rows, out) * write_halves(offsets, rows, out + 2 * rows);
    case TMAC_SCALES_NIBBLE_MULTIPLE:
        for (int row = 0; row < rows; row++) out[row] = scales[row] | offsets[row] << 4;
        return true;
    default:
        for (int row = 0; row < rows; row++) out[row] = scales[row];
        for (int row = 0; tmac_has_offsets(f) && row < rows; row++) out[rows + row] = offsets[row];
        return f->scales != TMAC_SCALES_E8M0 || are_finite(scales, rows, E8M0_EXPONENT);
    }
}

/* A strip is a whole super-block, where there are any. */
static bool write_strip(const tmac_weight_format *f, tmac_strip *strip, uint8_t *out) {
    const int rows = f->tile_rows;
    bool is_finite = true;
    if (f->header_bytes) is_finite &= write_halves(strip->d, rows, out);
    if (f->header_bytes && tmac_has_offsets(&f->of)) is_finite &= write_halves(strip->m, rows, out + 2 * rows);
    out += f->header_bytes;
    for (int group = 0; group < strip->cols / f->of.group_cols; group++, out += f->group_bytes) {
        tmac_layout_of(f)->write_codes(f, strip, group * f->of.group_cols / 4, out);
        is_finite &= write_qparams(&f->of, strip->scales[group], strip->offsets[group], rows, out + f->code_bytes);
    }
    return is_finite;
}

static bool write_floats(const float *numbers, int rows, uint8_t *out) {
    bool is_finite = true;
    for (int row = 0; row < rows; row++) is_finite &= isfinite(numbers[row]);
    memcpy(out, numbers, rows * sizeof(float));
    return is_finite;
}

/* A table for the whole tile is repeated to fill a vector. */
static void write_levels(const tmac_weight_format *f, const tmac_strip *strip, uint8_t *out) {
    const int period = tmac_has_row_levels(&f->of) ? f->level_bytes : 16;
    for (int at = 0; at < 2 * f->level_bytes; at += period)
        memcpy(out + at, strip->levels[at / f->level_bytes], period);
}

bool tmac_write_tile(const tmac_weight_format *f, const tmac_tensor *t, const uint8_t *data, int32_t first_row,
                     uint8_t *tile) {
    const tmac_source_reader *source = tmac_reader_of(t);
    bool is_finite = true;
    tmac_strip strip;
    strip.first_row = first_row;
    strip.rows = f->tile_rows;
    strip.wants_planes = f->layout == TMAC_LAYOUT_PLANES;
    strip.has_planes = false;
    source->read_row_scales(t, data, &f->of, &strip);
    for (strip.first_col = 0; strip.first_col < t->cols; strip.first_col += TMAC_STRIP_COLS) {
        strip.cols = t->cols - strip.first_col < TMAC_STRIP_COLS ? t->cols - strip.first_col : TMAC_STRIP_COLS;
        source->read_strip(t, data, &f->of, &strip);
        is_finite &= write_strip(f, &strip, tile);
        tile += strip.cols / f->of.group_cols * f->tile.per_group;
    }
    is_finite &= write_floats(strip.row_scales, strip.rows, tile);
    if (f->of.scales == TMAC_SCALES_ROW)
        is_finite &= write_floats(strip.row_offsets, strip.rows, tile + strip.rows * sizeof(float));
    write_levels(f, &strip, tile + f->tile.fixed - 2 * f->level_bytes);
    return is_finite;
}
