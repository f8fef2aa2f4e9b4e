/* Codes in bit planes, as tmac_py/codegen/planes.py defines them. */
#include "layouts.h"

/* One plane's bits of a quad. The product moves bit 0 of a word's four bytes to bits 28 to 31. */
INLINE uint32_t nibble_of(uint32_t codes, int plane) { return (codes >> plane & 0x01010101u) * 0x10204080u >> 28; }

/* One side of a row's lane: `quads` bytes, of which byte q pairs quad q with the one `quads` later. */
INLINE uint32_t side_of(const tmac_strip *strip, int quad, int row, int plane, int quads) {
    uint32_t side = 0;
    for (int q = 0; q < quads; q++)
        side |= (nibble_of(strip->codes[quad + q][row], plane) | nibble_of(strip->codes[quad + quads + q][row], plane) << 4) << 8 * q;
    return side;
}

/* A lane is one little-endian word. Its second side has a later plane, or later rows. */
INLINE uint8_t *write_lanes(uint8_t *restrict out, const tmac_strip *restrict strip, int quad, int plane, int more_planes,
                            int more_rows, int rows, int quads) {
    for (int row = 0; row < rows; row++) {
        const uint32_t second = side_of(strip, quad, row + more_rows, plane + more_planes, quads);
        const uint32_t lane = side_of(strip, quad, row, plane, quads) | second << 8 * quads;
        if (quads == 1) ((uint16_t *) out)[row] = lane;
        else ((uint32_t *) out)[row] = lane;
    }
    return out + 2 * quads * rows;
}

INLINE void write_chunks(const tmac_weight_format *f, const tmac_strip *strip, int first_quad, uint8_t *out, int tile_rows,
                         int quads) {
    int bits = f->of.bits, half = tile_rows / 2, end = first_quad + f->of.group_cols / 4;
    for (int quad = first_quad; quad < end; quad += 2 * quads) {
        for (int plane = 0; plane + 1 < bits; plane += 2) out = write_lanes(out, strip, quad, plane, 1, 0, tile_rows, quads);
        if (bits % 2) out = write_lanes(out, strip, quad, bits - 1, 0, half, half, quads);
    }
}

/* Constant sizes let the compiler vectorise the interleaving. */
static void write_codes(const tmac_weight_format *f, const tmac_strip *strip, int first_quad, uint8_t *out) {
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
                bool is_paired = plane < f->of.bits / 2 * 2;
                int lane = is_paired ? row : row % half, side = is_paired ? plane % 2 : row / half;
                int byte = chunk[(plane / 2 * f->tile_rows + lane) * 2 * quads + side * quads + q];
                for (int j = 0; j < 4; j++) low[j] |= (byte >> j & 1) << plane, high[j] |= (byte >> (4 + j) & 1) << plane;
            }
            for (int j = 0; j < 4; j++) codes[first + 4 * q + j] = low[j], codes[first + 4 * (quads + q) + j] = high[j];
        }
    }
}

/* The column is one bit of each side. */
INLINE uint32_t lane_at(const uint8_t *vectors, int lane, int quads) {
    return quads == 1 ? ((const uint16_t *) vectors)[lane] : ((const uint32_t *) vectors)[lane];
}

INLINE void read_column(const tmac_weight_format *f, const uint8_t *group, int col, int32_t *restrict codes, int rows,
                        int quads) {
    const uint8_t *vectors = group + col / (8 * quads) * f->of.bits * quads * rows;
    const int quad = col / 4 % (2 * quads), bit = quad % quads * 8 + quad / quads * 4 + col % 4, other_bit = bit + 8 * quads;
    int plane = 0;
    for (int row = 0; row < rows; row++) codes[row] = 0;
    for (; plane + 1 < f->of.bits; plane += 2, vectors += 2 * quads * rows)
        for (int row = 0; row < rows; row++) {
            uint32_t lane = lane_at(vectors, row, quads);
            codes[row] |= ((lane >> bit & 1) | (lane >> other_bit & 1) << 1) << plane;
        }
    for (int row = 0; plane < f->of.bits && row < rows / 2; row++) {
        uint32_t lane = lane_at(vectors, row, quads);
        codes[row] |= (lane >> bit & 1) << plane, codes[rows / 2 + row] |= (lane >> other_bit & 1) << plane;
    }
}

static void read_column_codes(const tmac_weight_format *f, const uint8_t *group, int col, int32_t *codes) {
    if (f->tile_rows == 8 && f->lookup_quads == 2) read_column(f, group, col, codes, 8, 2);
    else if (f->tile_rows == 32 && f->lookup_quads == 1) read_column(f, group, col, codes, 32, 1);
    else if (f->tile_rows == 32 && f->lookup_quads == 2) read_column(f, group, col, codes, 32, 2);
    else read_column(f, group, col, codes, f->tile_rows, f->lookup_quads);
}

const tmac_layout tmac_planes_layout = {write_codes, read_row_codes, read_column_codes};
