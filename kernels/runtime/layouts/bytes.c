/* Codes in packs of vectors, as tmac_py/codegen/byte_dots/layout.py defines them. A lane is one little-endian word. */
#include <string.h>

#include "layouts.h"

#define EACH_BYTE 0x01010101u

static uint32_t mask_of(const tmac_field *field) { return ((1u << field->bits) - 1) * EACH_BYTE; }

/* The words before the pack that holds a code vector, and that vector's number within the pack. */
INLINE int find_pack(const tmac_weight_format *f, int index, int lanes, int *code) {
    *code = index & (f->pack_codes - 1);
    return (index - *code) * f->of.bits / 8 * lanes;
}

/* Each stored word starts as the bits to invert, and the fields share no bit. */
INLINE void write_packs(const tmac_weight_format *f, const tmac_strip *strip, int first_quad, uint32_t *restrict out,
                        int lanes) {
    const int parts = f->tile_rows / lanes, quads = f->of.group_cols / 4, part_bits = __builtin_ctz(parts);
    for (int word = 0; word < f->code_bytes / 4; word++) out[word] = f->code_flip * EACH_BYTE;
    for (const tmac_field *field = f->fields; field->bits; field++) {
        uint32_t *stored = out + field->vector * lanes;
        const uint32_t mask = mask_of(field), from = field->code_bit, to = field->vector_bit;
        for (int index = field->code; index < quads * parts; index += f->pack_codes) {
            const uint32_t *codes = &strip->codes[first_quad + (index >> part_bits)][(index & (parts - 1)) * lanes];
            for (int lane = 0; lane < lanes; lane++) stored[lane] ^= (codes[lane] >> from & mask) << to;
            stored += f->pack_codes * f->of.bits / 8 * lanes;
        }
    }
}

/* Constant sizes let the compiler vectorise it. */
static void write_codes(const tmac_weight_format *f, tmac_strip *strip, int first_quad, uint8_t *out) {
    if (f->lanes == 4) write_packs(f, strip, first_quad, (uint32_t *) out, 4);
    else if (f->lanes == 8) write_packs(f, strip, first_quad, (uint32_t *) out, 8);
    else if (f->lanes == 16) write_packs(f, strip, first_quad, (uint32_t *) out, 16);
    else write_packs(f, strip, first_quad, (uint32_t *) out, f->lanes);
}

/* `count` lanes of a code vector, from `first`. */
INLINE void read_lanes(const tmac_weight_format *f, const uint8_t *group, int index, int first, int count,
                       uint32_t *restrict codes) {
    int code;
    const uint32_t *pack = (const uint32_t *) group + find_pack(f, index, f->lanes, &code) + first;
    for (int lane = 0; lane < count; lane++) codes[lane] = 0;
    for (const tmac_field *field = f->fields; field->bits; field++) {
        for (int lane = 0; field->code == code && lane < count; lane++) {
            const uint32_t word = pack[field->vector * f->lanes + lane] ^ f->code_flip * EACH_BYTE;
            codes[lane] |= (word >> field->vector_bit & mask_of(field)) << field->code_bit;
        }
    }
}

static void read_row_codes(const tmac_weight_format *f, const uint8_t *group, int row, uint8_t *codes) {
    const int parts = f->tile_rows / f->lanes, part = row / f->lanes;
    for (int quad = 0; quad < f->of.group_cols / 4; quad++) {
        uint32_t four;
        read_lanes(f, group, quad * parts + part, row - part * f->lanes, 1, &four);
        memcpy(codes + 4 * quad, &four, 4);
    }
}

static void read_column_codes(const tmac_weight_format *f, const uint8_t *group, int col, int32_t *codes) {
    const int parts = f->tile_rows / f->lanes;
    uint32_t words[TMAC_MAX_TILE_ROWS];
    for (int part = 0; part < parts; part++) {
        const int index = col / 4 * parts + part;
        if (f->lanes == 16) read_lanes(f, group, index, 0, 16, words + part * 16);
        else if (f->lanes == 8) read_lanes(f, group, index, 0, 8, words + part * 8);
        else
            for (int lane = 0; lane < f->lanes; lane += 4)
                read_lanes(f, group, index, lane, 4, words + part * f->lanes + lane);
    }
    /* NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): the parts fill all rows */
    for (int row = 0; row < f->tile_rows; row++) codes[row] = words[row] >> col % 4 * 8 & 255;
}

const tmac_layout tmac_bytes_layout = {write_codes, read_row_codes, read_column_codes};
