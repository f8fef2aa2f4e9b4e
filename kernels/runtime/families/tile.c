/* Writes a tile, which tmac_py/codegen/planes.py defines. */
#include <math.h>
#include <string.h>

#include "layouts.h"

/* Each row's factors are stored as float16 in a power-of-two unit of its own, so any float32 range fits. */
static bool choose_units(const tmac_tensor *t, const uint8_t *data, int row, float units[8]) {
    const tmac_source_reader *source = tmac_reader_of(t);
    float largest[8] = {0}, poison[8] = {0}, scales[8], offsets[8];
    for (int group = 0, groups = t->cols / tmac_group_cols(t); group < groups; group++) {
        source->read_factors(t, data, row, group, scales, offsets);
        for (int r = 0; r < 8; r++) {
            float size = fabsf(scales[r]) > fabsf(offsets[r]) ? fabsf(scales[r]) : fabsf(offsets[r]);
            largest[r] = size > largest[r] && size < INFINITY ? size : largest[r];
            poison[r] += 0 * scales[r] + 0 * offsets[r]; /* NaN, unless both factors are finite */
        }
    }
    bool is_finite = true;
    for (int r = 0; r < 8; r++) {
        is_finite &= poison[r] == 0;
        int exponent;
        frexpf(largest[r], &exponent);
        units[r] = ldexpf(1, exponent - 15 < -126 ? -126 : exponent - 15);
    }
    return is_finite;
}

static void write_factors(const tmac_weight_format *f, const tmac_tensor *t, const uint8_t *data, int first_row,
                          int first_col, const float *units, _Float16 *out) {
    const tmac_source_reader *source = tmac_reader_of(t);
    for (int row = 0, group = first_col / tmac_group_cols(t); row < f->tile_rows; row += 8) {
        float scales[8], offsets[8];
        source->read_factors(t, data, first_row + row, group, scales, offsets);
        for (int r = 0; r < 8; r++) out[row + r] = (_Float16) (scales[r] / units[row + r]);
        if (f->factors != TMAC_FACTORS_ZEROS) continue;
        for (int r = 0; r < 8; r++) out[f->tile_rows + row + r] = (_Float16) (offsets[r] / units[row + r]);
    }
}

/* Its float16 factors, as they are, and then each group's codes and multipliers. Returns its end. */
static uint8_t *write_super_block(const tmac_weight_format *f, const tmac_tensor *t, const uint8_t *data,
                                  tmac_strip *strip, int col, uint8_t *out, bool *is_finite) {
    tmac_super_block eights[TMAC_MAX_TILE_ROWS / 8];
    int rows = f->tile_rows, has_mins = tmac_has_offsets(f->factors), shares_a_byte = has_mins && f->bits == 2;
    float poison = 0;
    for (int row = 0; row < rows; row += 8) {
        tmac_super_block *own = &eights[row / 8];
        tmac_reader_of(t)->read_super_block(t, data, strip->first_row + row, col, own);
        for (int r = 0; r < 8; r++) poison += 0 * ((float) own->d[r] + (float) own->m[r]);
        memcpy(out + 2 * row, own->d, 16);
        if (has_mins) memcpy(out + 2 * (rows + row), own->m, 16);
    }
    out += 2 * rows * (1 + has_mins);
    for (int group = 0; group < TMAC_SUPER_BLOCK_COLS / f->group_cols; group++) {
        tmac_layout_of(f)->write_codes(f, strip, (col % TMAC_STRIP_COLS + group * f->group_cols) / 4, out);
        out += f->code_bytes;
        for (int row = 0; row < rows; row += 8) {
            const int8_t *scales = eights[row / 8].scales[group], *mins = eights[row / 8].mins[group];
            for (int r = 0; r < 8; r++) out[row + r] = shares_a_byte ? scales[r] | mins[r] << 4 : scales[r];
            if (has_mins && !shares_a_byte) memcpy(out + rows + row, mins, 8);
        }
        out += rows * (1 + has_mins - shares_a_byte);
    }
    *is_finite &= poison == 0;
    return out;
}

static void read_strip(const tmac_tensor *t, const uint8_t *data, int col, tmac_strip *strip) {
    strip->first_quad = col / 4;
    strip->quads = (t->cols - col < TMAC_STRIP_COLS ? t->cols - col : TMAC_STRIP_COLS) / 4;
    tmac_reader_of(t)->read_codes(t, data, strip);
}

static bool write_super_blocks(const tmac_weight_format *f, const tmac_tensor *t, const uint8_t *data, tmac_strip *strip,
                               uint8_t *tile) {
    bool is_finite = true;
    for (int col = 0; col < t->cols; col += TMAC_SUPER_BLOCK_COLS) {
        if (col % TMAC_STRIP_COLS == 0) read_strip(t, data, col, strip);
        tile = write_super_block(f, t, data, strip, col, tile, &is_finite);
    }
    for (int row = 0; row < f->tile_rows; row++) ((float *) tile)[row] = 1; /* the rows' units */
    return is_finite;
}

bool tmac_write_tile(const tmac_weight_format *f, const tmac_tensor *t, const uint8_t *data, int32_t first_row,
                     uint8_t *tile) {
    const tmac_source_reader *source = tmac_reader_of(t);
    tmac_strip strip;
    strip.first_row = first_row, strip.rows = f->tile_rows;
    if (tmac_has_super_blocks(f->factors)) return write_super_blocks(f, t, data, &strip, tile);

    float units[TMAC_MAX_TILE_ROWS];
    bool is_finite = true;
    for (int row = 0; row < f->tile_rows; row += 8) is_finite &= choose_units(t, data, first_row + row, units + row);
    for (int col = 0; col < t->cols; col += f->group_cols, tile += f->tile.per_group) {
        if (col % TMAC_STRIP_COLS == 0) read_strip(t, data, col, &strip);
        tmac_layout_of(f)->write_codes(f, &strip, col % TMAC_STRIP_COLS / 4, tile);
        if (f->factors) write_factors(f, t, data, first_row, col, units, (_Float16 *) (tile + f->code_bytes));
    }

    /* A tile ends with its rows' units, or with their only scales and offsets. */
    float *tail = (float *) tile;
    if (f->factors) memcpy(tail, units, f->tile_rows * sizeof(float));
    for (int row = 0; !f->factors && row < f->tile_rows; row += 8)
        source->read_factors(t, data, first_row + row, 0, tail + row, tail + f->tile_rows + row);
    return is_finite;
}
