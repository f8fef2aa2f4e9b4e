/* Reads a row or a column of a tile back. */
#include "layouts.h"

/* Where a group's parts lie. */
typedef struct {
    const uint8_t *codes, *factors;
    const _Float16 *header; /* of its super-block, or NULL */
    const float *tail;
} group_parts;

INLINE group_parts find_group(const tmac_weight_format *f, const uint8_t *tile, int32_t groups, int group) {
    group_parts found = {tile + group * f->tile.per_group, .tail = (const float *) (tile + groups * f->tile.per_group)};
    if (tmac_has_super_blocks(f->factors)) {
        int nested = TMAC_SUPER_BLOCK_COLS / f->group_cols, within = group % nested;
        int header_bytes = 2 * f->tile_rows * (1 + tmac_has_offsets(f->factors));
        const uint8_t *start = found.codes - within * f->tile.per_group;
        found.header = (const _Float16 *) start;
        found.codes = start + header_bytes + within * (f->tile.per_group - header_bytes / nested);
    }
    found.factors = found.codes + f->code_bytes;
    return found;
}

static float midpoint_of(const tmac_weight_format *f) { return ((1 << f->bits) - 1) / 2.0f; }

/* Of `count` rows from `first`. */
INLINE void read_factors(const tmac_weight_format *f, group_parts g, int first, int count, float *restrict scales,
                         float *restrict offsets) {
    const int second = first + f->tile_rows;
    const _Float16 *halves = (const _Float16 *) g.factors;
    if (!f->factors) {
        for (int i = 0; i < count; i++) scales[i] = g.tail[first + i], offsets[i] = g.tail[second + i];
        return;
    }
    if (f->factors == TMAC_FACTORS_SUPER_ZEROS) {
        for (int i = 0; i < count; i++) {
            int byte = g.factors[first + i], min = f->bits == 2 ? byte >> 4 : g.factors[second + i];
            scales[i] = (float) g.header[first + i] * (f->bits == 2 ? byte & 15 : byte);
            offsets[i] = midpoint_of(f) * scales[i] - (float) g.header[second + i] * min;
        }
        return;
    }
    if (g.header)
        for (int i = 0; i < count; i++) scales[i] = (float) g.header[first + i] * (int8_t) g.factors[first + i];
    else
        for (int i = 0; i < count; i++) scales[i] = g.tail[first + i] * halves[first + i];
    if (f->factors == TMAC_FACTORS_ZEROS)
        for (int i = 0; i < count; i++) offsets[i] = g.tail[first + i] * halves[second + i];
    else
        for (int i = 0; i < count; i++) offsets[i] = f->factors == TMAC_FACTORS_CENTRED ? 0 : -0.5f * scales[i];
}

void tmac_read_tile_row(const tmac_weight_format *f, const uint8_t *tile, int32_t groups, int row, float *values) {
    for (int group = 0; group < groups; group++, values += f->group_cols) {
        group_parts parts = find_group(f, tile, groups, group);
        float scale, offset;
        tmac_layout_of(f)->read_row(f, parts.codes, row, values);
        read_factors(f, parts, row, 1, &scale, &offset);
        for (int col = 0; col < f->group_cols; col++) values[col] = scale * (values[col] - midpoint_of(f)) + offset;
    }
}

void tmac_read_tile_group(const tmac_weight_format *f, const uint8_t *tile, int32_t groups, int row, int group,
                          tmac_stored_group *out) {
    const group_parts parts = find_group(f, tile, groups, group);
    float offset;
    tmac_layout_of(f)->read_row(f, parts.codes, row, out->codes);
    read_factors(f, parts, row, 1, &out->scale, &offset);
    if (!parts.header) return;
    const bool has_mins = tmac_has_offsets(f->factors), shares_a_byte = has_mins && f->bits == 2;
    const uint8_t byte = parts.factors[row];
    out->d = parts.header[row];
    out->m = has_mins ? parts.header[f->tile_rows + row] : 0;
    out->scale_multiplier = shares_a_byte ? byte & 15 : (int8_t) byte;
    out->min_multiplier = shares_a_byte ? byte >> 4 : has_mins ? parts.factors[f->tile_rows + row] : 0;
}

INLINE void scale_column(const tmac_weight_format *f, group_parts g, const int32_t *codes, float *restrict values,
                         int rows) {
    float scales[TMAC_MAX_TILE_ROWS], offsets[TMAC_MAX_TILE_ROWS];
    read_factors(f, g, 0, rows, scales, offsets);
    for (int row = 0; row < rows; row++) values[row] = scales[row] * (codes[row] - midpoint_of(f)) + offsets[row];
}

/* Constant sizes let the compiler vectorise it. */
void tmac_read_tile_column(const tmac_weight_format *f, const uint8_t *tile, int32_t groups, int col, float *values) {
    group_parts parts = find_group(f, tile, groups, col / f->group_cols);
    int32_t codes[TMAC_MAX_TILE_ROWS];
    tmac_layout_of(f)->read_column(f, parts.codes, col % f->group_cols, codes);
    if (f->tile_rows == 8) scale_column(f, parts, codes, values, 8);
    else if (f->tile_rows == 32) scale_column(f, parts, codes, values, 32);
    else scale_column(f, parts, codes, values, f->tile_rows);
}
