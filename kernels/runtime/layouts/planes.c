/* Codes in bit planes, as tmac_py/codegen/planes.py defines them. */
#include "layouts.h"

typedef uint8_t nibble_rows[TMAC_MAX_TILE_ROWS];

/* For each row: `quads` bytes of `first`, then as many of `second`. Byte q pairs quad q with the one `quads` later. */
INLINE uint8_t *interleave(uint8_t *restrict out, nibble_rows *restrict first, nibble_rows *restrict second,
                           int second_row, int rows, int quads) {
    for (int row = 0; row < rows; row++) {
        for (int q = 0; q < quads; q++) {
            out[2 * quads * row + q] = first[q][row] | first[quads + q][row] << 4;
            out[2 * quads * row + quads + q] = second[q][second_row + row] | second[quads + q][second_row + row] << 4;
        }
    }
    return out + 2 * quads * rows;
}

INLINE void write_chunks(const tmac_weight_format *f, tmac_strip *strip, int first_quad, uint8_t *out, int tile_rows,
                         int quads) {
    int bits = f->of.bits, half = tile_rows / 2, end = first_quad + f->of.group_cols / 4;
    for (int plane = 0; !strip->has_planes && plane < bits; plane++)
        for (int quad = first_quad; quad < end; quad++)
            for (int row = 0; row < tile_rows;
                 row++) /* the product moves bit 0 of a word's four bytes to bits 28 to 31 */
                strip->planes[plane][quad][row] = (strip->codes[quad][row] >> plane & 0x01010101u) * 0x10204080u >> 28;
    for (int quad = first_quad; quad < end; quad += 2 * quads) {
        for (int plane = 0; plane < f->paired_planes; plane += 2)
            out = interleave(out, &strip->planes[plane][quad], &strip->planes[plane + 1][quad], 0, tile_rows, quads);
        for (int plane = f->paired_planes; plane < bits; plane++)
            out = interleave(out, &strip->planes[plane][quad], &strip->planes[plane][quad], half, half, quads);
    }
}

/* Constant sizes let the compiler vectorise the interleaving. */
static void write_codes(const tmac_weight_format *f, tmac_strip *strip, int first_quad, uint8_t *out) {
    if (f->tile_rows == 8 && f->lookup_quads == 2) write_chunks(f, strip, first_quad, out, 8, 2);
    else if (f->tile_rows == 32 && f->lookup_quads == 1) write_chunks(f, strip, first_quad, out, 32, 1);
    else if (f->tile_rows == 32 && f->lookup_quads == 2) write_chunks(f, strip, first_quad, out, 32, 2);
    else write_chunks(f, strip, first_quad, out, f->tile_rows, f->lookup_quads);
}

static void read_row_codes(const tmac_weight_format *f, const uint8_t *chunk, int row, uint8_t *codes) {
    int quads = f->lookup_quads, half = f->tile_rows / 2;
    for (int first = 0; first < f->of.group_cols; first += 8 * quads, chunk += f->of.bits * quads * f->tile_rows) {
        for (int q = 0; q < quads; q++) {
            int low[4] = {0}, high[4] = {0};
            for (int plane = 0; plane < f->of.bits; plane++) {
                bool is_paired = plane < f->paired_planes;
                int lane = is_paired ? row : row % half, side = is_paired ? plane % 2 : row / half;
                int byte = chunk[((is_paired ? plane - side : plane) * f->tile_rows + 2 * lane + side) * quads + q];
                for (int j = 0; j < 4; j++) {
                    low[j] |= (byte >> j & 1) << plane;
                    high[j] |= (byte >> (4 + j) & 1) << plane;
                }
            }
            for (int j = 0; j < 4; j++) {
                codes[first + 4 * q + j] = low[j];
                codes[first + 4 * (quads + q) + j] = high[j];
            }
        }
    }
}

/* A lane is read as one little-endian word, in which the column is one bit of each side. */
INLINE uint32_t lane_at(const uint8_t *vectors, int lane, int quads) {
    return quads == 1 ? ((const uint16_t *) vectors)[lane] : ((const uint32_t *) vectors)[lane];
}

INLINE void read_column(const tmac_weight_format *f, const uint8_t *group, int col, int32_t *restrict codes, int rows,
                        int quads) {
    const uint8_t *vectors = group + col / (8 * quads) * f->of.bits * quads * rows;
    const int quad = col / 4 % (2 * quads), bit = quad % quads * 8 + quad / quads * 4 + col % 4,
              other_bit = bit + 8 * quads;
    int plane = 0;
    for (int row = 0; row < rows; row++) codes[row] = 0;
    for (; plane < f->paired_planes; plane += 2, vectors += 2 * quads * rows)
        for (int row = 0; row < rows; row++) {
            uint32_t lane = lane_at(vectors, row, quads);
            codes[row] |= ((lane >> bit & 1) | (lane >> other_bit & 1) << 1) << plane;
        }
    for (; plane < f->of.bits; plane++, vectors += quads * rows)
        for (int row = 0; row < rows / 2; row++) {
            uint32_t lane = lane_at(vectors, row, quads);
            codes[row] |= (lane >> bit & 1) << plane;
            codes[rows / 2 + row] |= (lane >> other_bit & 1) << plane;
        }
}

static void read_column_codes(const tmac_weight_format *f, const uint8_t *group, int col, int32_t *codes) {
    if (f->tile_rows == 8 && f->lookup_quads == 2) read_column(f, group, col, codes, 8, 2);
    else if (f->tile_rows == 32 && f->lookup_quads == 1) read_column(f, group, col, codes, 32, 1);
    else if (f->tile_rows == 32 && f->lookup_quads == 2) read_column(f, group, col, codes, 32, 2);
    else read_column(f, group, col, codes, f->tile_rows, f->lookup_quads);
}

const tmac_layout tmac_planes_layout = {write_codes, read_row_codes, read_column_codes};
