/* Reads a row back from the layout in bit planes. */
#include <string.h>

#include "layouts.h"

static float half_at(const uint8_t *array, int index) {
    _Float16 value;
    return memcpy(&value, array + 2 * index, 2), value;
}

static void read_codes(const tmac_weight_format *f, const uint8_t *chunk, int row, float *codes) {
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
    const float *tail = (const float *) (tile + groups * f->tile.per_group);
    const int rows = f->tile_rows, has_offsets = tmac_has_offsets(f->factors), shares_a_byte = has_offsets && f->bits == 2;
    const float midpoint = ((1 << f->bits) - 1) / 2.0f;
    const uint8_t *at = tile, *header = NULL;
    for (int group = 0; group < groups; group++, values += f->group_cols) {
        if (tmac_has_super_blocks(f->factors) && group * f->group_cols % TMAC_SUPER_BLOCK_COLS == 0)
            header = at, at += 2 * rows * (1 + has_offsets);
        read_codes(f, at, row, values);
        at += f->code_bytes;
        float scale = tail[row], offset;
        if (header) {
            int min = !has_offsets ? 0 : shares_a_byte ? at[row] >> 4 : at[rows + row];
            scale = half_at(header, row) * (shares_a_byte ? at[row] & 15 : (int8_t) at[row]);
            offset = has_offsets ? midpoint * scale - half_at(header, rows + row) * min : -0.5f * scale;
            at += rows * (1 + has_offsets - shares_a_byte);
        } else if (f->factors) {
            scale *= half_at(at, row);
            offset = f->factors == TMAC_FACTORS_SCALES ? -0.5f * scale : 0;
            if (has_offsets) offset = tail[row] * half_at(at, rows + row);
            at += 2 * rows * (1 + has_offsets);
        } else {
            offset = tail[rows + row];
        }
        for (int col = 0; col < f->group_cols; col++) values[col] = scale * (values[col] - midpoint) + offset;
    }
}
