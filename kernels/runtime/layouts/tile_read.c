/* Reads a row or a column of a tile back. */
#include "layouts.h"
#include "tile.h"

/* Where a group's parts lie. */
typedef struct {
    const uint8_t *codes, *qparams;
    const uint16_t *header; /* of its super-block, if it has one */
} group_parts;

INLINE group_parts find_group(const tmac_weight_format *f, const uint8_t *tile, int group) {
    const int within = f->header_bytes ? group % (TMAC_SUPER_BLOCK_COLS / f->of.group_cols) : 0;
    const uint8_t *header = tile + (group - within) * f->tile.per_group;
    const uint8_t *codes = header + f->header_bytes + within * f->group_bytes;
    return (group_parts){codes, codes + f->code_bytes, (const uint16_t *) header};
}

static const float *tail_of(const tmac_weight_format *f, const uint8_t *tile, int32_t groups) {
    return (const float *) (tile + groups * f->tile.per_group);
}

static float midpoint_of(const tmac_format *f) { return ((1 << f->bits) - 1) / 2.0f; }
INLINE float level_of(const tmac_format *f, int code) {
    return f->has_levels ? f->levels[code] : code - midpoint_of(f);
}

INLINE float own_level_of(const tmac_weight_format *f, const float *tail, int row, int code) {
    const int8_t *first = (const int8_t *) tail + f->tile.fixed - 2 * f->level_bytes;
    const int index = tmac_has_row_levels(&f->of) ? 4 * row + code : code;
    return first[index] + first[f->level_bytes + index] * (1.0f / TMAC_FINE_STEPS);
}

/* The bits of a row's scale, or with `index` 1 of its offset. */
INLINE uint16_t stored_qparam(tmac_scales kind, group_parts g, int rows, int index, int row) {
    if (kind == TMAC_SCALES_FLOAT16) return ((const uint16_t *) g.qparams)[index * rows + row];
    return kind == TMAC_SCALES_NIBBLE_MULTIPLE ? g.qparams[row] >> 4 * index & 15 : g.qparams[index * rows + row];
}

INLINE void read_as(tmac_scales kind, group_parts g, int rows, int index, int first, int count,
                    float *restrict values) {
    for (int row = first; row < first + count; row++, values++) {
        const uint16_t bits = stored_qparam(kind, g, rows, index, row);
        if (kind == TMAC_SCALES_E8M0) memcpy(values, &(uint32_t){(uint32_t) bits << 23}, sizeof *values);
        else if (kind == TMAC_SCALES_E4M3) *values = tmac_half_value(bits << 7);
        else if (kind == TMAC_SCALES_FLOAT16) *values = tmac_half_value(bits);
        else *values = tmac_half_value(g.header[index * rows + row]) * (int8_t) bits;
    }
}

/* Each kind gets a loop of its own, which the compiler can vectorise. */
INLINE void read_numbers(const tmac_weight_format *f, group_parts g, int index, int first, int count, float *values) {
    const int rows = f->tile_rows;
    switch (f->of.scales) {
    case TMAC_SCALES_FLOAT16: return read_as(TMAC_SCALES_FLOAT16, g, rows, index, first, count, values);
    case TMAC_SCALES_NIBBLE_MULTIPLE: return read_as(TMAC_SCALES_NIBBLE_MULTIPLE, g, rows, index, first, count, values);
    case TMAC_SCALES_E8M0: return read_as(TMAC_SCALES_E8M0, g, rows, index, first, count, values);
    case TMAC_SCALES_E4M3: return read_as(TMAC_SCALES_E4M3, g, rows, index, first, count, values);
    default: return read_as(TMAC_SCALES_BYTE_MULTIPLE, g, rows, index, first, count, values);
    }
}

/* Of `count` rows from `first`, such that W = scale * level + offset. */
INLINE void read_qparams(const tmac_weight_format *f, group_parts g, const float *tail, int first, int count,
                         float *restrict scales, float *restrict offsets) {
    if (f->of.scales == TMAC_SCALES_ROW) {
        for (int i = 0; i < count; i++) {
            scales[i] = tail[first + i];
            offsets[i] = tail[f->tile_rows + first + i];
        }
        return;
    }
    const bool is_minimum = f->of.offsets == TMAC_OFFSETS_MINIMUM;
    const float steps = is_minimum ? midpoint_of(&f->of) : f->of.offsets == TMAC_OFFSETS_HALF_STEP ? -0.5f : 0;
    read_numbers(f, g, 0, first, count, scales);
    if (tmac_has_offsets(&f->of)) read_numbers(f, g, 1, first, count, offsets);
    else memset(offsets, 0, count * sizeof *offsets);
    for (int i = 0; i < count; i++) {
        offsets[i] = tail[first + i] * (steps * scales[i] + (is_minimum ? -offsets[i] : offsets[i]));
        scales[i] *= tail[first + i];
    }
}

void tmac_read_tile_row(const tmac_weight_format *f, const uint8_t *tile, int32_t groups, int row,
                        float *restrict values) {
    const float *tail = tail_of(f, tile, groups);
    for (int group = 0; group < groups; group++, values += f->of.group_cols) {
        const group_parts parts = find_group(f, tile, group);
        uint8_t codes[TMAC_STRIP_COLS];
        float scale, offset;
        tmac_layout_of(f)->read_row(f, parts.codes, row, codes);
        read_qparams(f, parts, tail, row, 1, &scale, &offset);
        if (f->of.own_levels)
            for (int col = 0; col < f->of.group_cols; col++)
                values[col] = scale * own_level_of(f, tail, row, codes[col]) + offset;
        else
            for (int col = 0; col < f->of.group_cols; col++)
                values[col] = scale * level_of(&f->of, codes[col]) + offset;
    }
}

void tmac_read_tile_block(const tmac_weight_format *f, const uint8_t *tile, int row, int first_group, int count,
                          tmac_block *block) {
    const int rows = f->tile_rows, has_offsets = tmac_has_offsets(&f->of);
    for (int group = 0; group < count; group++) {
        const group_parts parts = find_group(f, tile, first_group + group);
        tmac_layout_of(f)->read_row(f, parts.codes, row, block->codes + group * f->of.group_cols);
        block->scales[group] = stored_qparam(f->of.scales, parts, rows, 0, row);
        block->offsets[group] = has_offsets ? stored_qparam(f->of.scales, parts, rows, 1, row) : 0;
        if (f->header_bytes) {
            block->d = parts.header[row];
            block->m = has_offsets ? parts.header[rows + row] : 0;
        }
    }
}

INLINE void scale_column(const tmac_weight_format *f, group_parts g, const float *tail, const int32_t *codes,
                         float *restrict values, int rows) {
    float scales[TMAC_MAX_TILE_ROWS], offsets[TMAC_MAX_TILE_ROWS];
    read_qparams(f, g, tail, 0, rows, scales, offsets);
    if (f->of.own_levels)
        for (int row = 0; row < rows; row++)
            values[row] = scales[row] * own_level_of(f, tail, row, codes[row]) + offsets[row];
    else
        for (int row = 0; row < rows; row++) values[row] = scales[row] * level_of(&f->of, codes[row]) + offsets[row];
}

/* Constant sizes let the compiler vectorise it. */
void tmac_read_tile_column(const tmac_weight_format *f, const uint8_t *tile, int32_t groups, int col, float *values) {
    const group_parts parts = find_group(f, tile, col / f->of.group_cols);
    const float *tail = tail_of(f, tile, groups);
    int32_t codes[TMAC_MAX_TILE_ROWS];
    tmac_layout_of(f)->read_column(f, parts.codes, col % f->of.group_cols, codes);
    if (f->tile_rows == 8) scale_column(f, parts, tail, codes, values, 8);
    else if (f->tile_rows == 32) scale_column(f, parts, tail, codes, values, 32);
    else scale_column(f, parts, tail, codes, values, f->tile_rows);
}
