/* Codes that lie two rows to a byte, as tmac_py/codegen/stacked/layout.py defines them. */
#include <string.h>

#include "layouts.h"

enum { HALF = 4, VECTOR_BYTES = 16 };

/* A little-endian word for each lane. */
typedef uint32_t vector __attribute__((vector_size(VECTOR_BYTES)));

static vector half_codes(const tmac_strip *strip, int quad, int first_row) {
    vector codes;
    memcpy(&codes, &strip->codes[quad][first_row], VECTOR_BYTES);
    return codes;
}

static void write_codes(const tmac_weight_format *f, tmac_strip *strip, int first_quad, uint8_t *out) {
    const int bits = f->of.bits;
    for (int quad = first_quad; quad < first_quad + f->of.group_cols / 4; quad += 4) {
        vector stacks[4];
        for (int i = 0; i < 4; i++)
            stacks[i] = half_codes(strip, quad + i, 0) | half_codes(strip, quad + i, HALF) << bits;
        for (int i = 0; i < bits; i++, out += VECTOR_BYTES) {
            vector stored = bits == 4 ? stacks[i] ^ 0x80808080 : stacks[i] | (stacks[3] >> 2 * i & 0x03030303) << 6;
            memcpy(out, &stored, VECTOR_BYTES);
        }
    }
}

static int code_at(int bits, const uint8_t *group, int row, int col) {
    const uint8_t *first = group + col / 16 * bits * VECTOR_BYTES + row % HALF * 4 + col % 4;
    const int stack = col / 4 % 4;
    int byte = stack < bits ? first[stack * VECTOR_BYTES] ^ (bits == 4 ? 0x80 : 0) : 0;
    for (int i = 0; stack == bits && i < bits; i++) byte |= first[i * VECTOR_BYTES] >> 6 << 2 * i;
    return byte >> row / HALF * bits & ((1 << bits) - 1);
}

static void read_row_codes(const tmac_weight_format *f, const uint8_t *group, int row, uint8_t *codes) {
    for (int col = 0; col < f->of.group_cols; col++) codes[col] = code_at(f->of.bits, group, row, col);
}

static void read_column_codes(const tmac_weight_format *f, const uint8_t *group, int col, int32_t *codes) {
    for (int row = 0; row < 2 * HALF; row++) codes[row] = code_at(f->of.bits, group, row, col);
}

const tmac_layout tmac_stacked_layout = {write_codes, read_row_codes, read_column_codes};
