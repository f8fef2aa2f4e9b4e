/* Reads a row or a column back from the layout in bit planes. */
#include "layouts.h"
#include "sources/source.h"

#define INLINE static inline __attribute__((always_inline))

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

static void read_row_codes(const tmac_weight_format *f, const uint8_t *chunk, int row, float *codes) {
    int quads = f->lookup_quads, half = f->tile_rows / 2;
    for (int first = 0; first < f->group_cols; first += 8 * quads, chunk += f->bits * quads * f->tile_rows) {
        for (int q = 0; q < quads; q++) {
            int low[4] = {0}, high[4] = {0};
            for (int plane = 0; plane < f->bits; plane++) {
                bool is_paired = plane < f->bits / 2 * 2;
                int lane = is_paired ? row : row % half, side = is_paired ? plane % 2 : row / half;
                int byte = chunk[(plane / 2 * f->tile_rows + lane) * 2 * quads + side * quads + q];
                for (int j = 0; j < 4; j++) low[j] |= (byte >> j & 1) << plane, high[j] |= (byte >> (4 + j) & 1) << plane;
            }
            for (int j = 0; j < 4; j++) codes[first + 4 * q + j] = low[j], codes[first + 4 * (quads + q) + j] = high[j];
        }
    }
}

void tmac_read_planes_row(const tmac_weight_format *f, const uint8_t *tile, int32_t groups, int row, float *values) {
    for (int group = 0; group < groups; group++, values += f->group_cols) {
        group_parts parts = find_group(f, tile, groups, group);
        float scale, offset;
        read_row_codes(f, parts.codes, row, values);
        read_factors(f, parts, row, 1, &scale, &offset);
        for (int col = 0; col < f->group_cols; col++) values[col] = scale * (values[col] - midpoint_of(f)) + offset;
    }
}

/* A lane is read as one little-endian word, in which the column is one bit of each side. */
INLINE uint32_t lane_at(const uint8_t *vectors, int lane, int quads) {
    return quads == 1 ? ((const uint16_t *) vectors)[lane] : ((const uint32_t *) vectors)[lane];
}

INLINE void read_column(const tmac_weight_format *f, group_parts g, int col, float *restrict values, int rows, int quads) {
    const uint8_t *vectors = g.codes + col / (8 * quads) * f->bits * quads * rows;
    const int quad = col / 4 % (2 * quads), bit = quad % quads * 8 + quad / quads * 4 + col % 4, other_bit = bit + 8 * quads;
    int32_t codes[TMAC_MAX_TILE_ROWS] = {0}, plane = 0;
    for (; plane + 1 < f->bits; plane += 2, vectors += 2 * quads * rows)
        for (int row = 0; row < rows; row++) {
            uint32_t lane = lane_at(vectors, row, quads);
            codes[row] |= ((lane >> bit & 1) | (lane >> other_bit & 1) << 1) << plane;
        }
    for (int row = 0; plane < f->bits && row < rows / 2; row++) {
        uint32_t lane = lane_at(vectors, row, quads);
        codes[row] |= (lane >> bit & 1) << plane, codes[rows / 2 + row] |= (lane >> other_bit & 1) << plane;
    }
    float scales[TMAC_MAX_TILE_ROWS], offsets[TMAC_MAX_TILE_ROWS];
    read_factors(f, g, 0, rows, scales, offsets);
    for (int row = 0; row < rows; row++) values[row] = scales[row] * (codes[row] - midpoint_of(f)) + offsets[row];
}

/* Constant sizes let the compiler vectorise it. */
void tmac_read_planes_column(const tmac_weight_format *f, const uint8_t *tile, int32_t groups, int col, float *values) {
    group_parts parts = find_group(f, tile, groups, col / f->group_cols);
    col %= f->group_cols;
    if (f->tile_rows == 8 && f->lookup_quads == 2) read_column(f, parts, col, values, 8, 2);
    else if (f->tile_rows == 32 && f->lookup_quads == 1) read_column(f, parts, col, values, 32, 1);
    else if (f->tile_rows == 32 && f->lookup_quads == 2) read_column(f, parts, col, values, 32, 2);
    else read_column(f, parts, col, values, f->tile_rows, f->lookup_quads);
}
