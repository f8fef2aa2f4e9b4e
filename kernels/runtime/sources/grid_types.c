/* The types that store an index into a grid of four or eight weights. A block has 256 columns, and but for IQ1_M begins
 * with a float16 d. tmac_py/compiler/grids.py writes the tables.
 *
 * An *octet* is eight columns. As codes it is one word: four in the bytes' low nibbles, and four in the high ones. */
#include "blocks.h"

#define INLINE static inline __attribute__((always_inline))
#define SHIFT_DOWN 0x88888888u /* IQ1's codes for a shift of -1/8 */

extern const int8_t tmac_iq1_s_grid[], tmac_iq2_xxs_grid[], tmac_iq2_xs_grid[], tmac_iq2_s_grid[], tmac_iq3_xxs_grid[],
    tmac_iq3_s_grid[];
extern const uint32_t tmac_iq1_s_codes[], tmac_iq2_xxs_codes[], tmac_iq2_xs_codes[], tmac_iq2_s_codes[],
    tmac_iq3_xxs_codes[], tmac_iq3_s_codes[], tmac_eight_signs[], tmac_seven_signs[];

/* 32 columns, taken apart. Each half's scale is d * (2 * s + 1). */
typedef struct {
    uint32_t octets[4], s[2];
} piece;

INLINE uint32_t word_at(const uint8_t *bytes) { return bits_at(bytes) | (uint32_t) bits_at(bytes + 2) << 16; }

INLINE void expand(tmac_expansion e, int group_cols, uint16_t (*d_of)(const uint8_t *),
                   piece (*piece_of)(const uint8_t *, int)) {
    const int rows = TMAC_GRID_TILE_ROWS, octets = group_cols / 8;
    for (int row = 0; row < (e.rows + rows - 1) / rows * rows; row++) {
        const uint8_t *block = e.blocks + (row < e.rows ? row : 0) * e.row_bytes;
        const int lane = row % rows;
        uint8_t *tile = e.tiles + row / rows * e.tile_bytes, *group = tile + 2 * rows;
        ((uint16_t *) tile)[lane] = d_of(block);
        for (int index = 0; index < 8; index++) {
            const piece own = piece_of(block, index);
            for (int half = 0; half < 32 / group_cols; half++, group += (4 * octets + 1) * rows) {
                for (int i = 0; i < octets; i++) ((uint32_t *) group)[i * rows + lane] = own.octets[half * octets + i];
                group[4 * octets * rows + lane] = 2 * own.s[half] + 1;
            }
        }
        ((float *) group)[lane] = e.row_scale;
    }
}

static float sign_of(unsigned signs, int col) { return signs >> col % 8 & 1 ? -1 : 1; }

/* The eighth sign makes the number of negative weights even. */
static float sign_of_seven(unsigned signs, int col) {
    return sign_of(signs % 128 + 128 * __builtin_parity(signs % 128), col);
}

/* ---- IQ1_S: a byte of index for each octet; then for each 32 columns four times 3 more bits, an s of 3 bits and a
 * sign. W = d * (2 * s + 1) * (grid + sign / 8) ---- */

INLINE piece piece_iq1_s(const uint8_t *in, int index) {
    const uint32_t rest = bits_at(in + 34 + 2 * index);
    piece p = {.s = {rest >> 12 & 7}};
    for (int i = 0; i < 4; i++)
        p.octets[i] = tmac_iq1_s_codes[in[2 + 4 * index + i] | (rest >> 3 * i & 7) << 8] | (rest >> 15) * SHIFT_DOWN;
    return p;
}

static void expand_iq1_s(tmac_expansion e) { expand(e, 32, bits_at, piece_iq1_s); }

static float weight_iq1_s(const uint8_t *in, int col) {
    const int rest = bits_at(in + 34 + col / 32 * 2), entry = in[2 + col / 8] + (rest >> col / 8 % 4 * 3) % 8 * 256;
    return half_at(in) * (rest / 4096 % 8 * 2 + 1) *
           (tmac_iq1_s_grid[8 * entry + col % 8] + (rest < 32768 ? 0.125f : -0.125f));
}

/* ---- IQ1_M: a byte of index for each octet, and a nibble with 3 more bits and its sign; then four times 16 bits, with
 * an s of 3 bits for each 16 columns and a nibble of d ---- */

INLINE uint16_t d_iq1_m(const uint8_t *in) {
    return in[49] >> 4 | (in[51] & 0xF0) | in[53] >> 4 << 8 | in[55] >> 4 << 12;
}

static void put_d_iq1_m(uint8_t *out, uint16_t d) {
    for (int i = 0; i < 4; i++) out[49 + 2 * i] = (out[49 + 2 * i] & 15) | (d >> 4 * i & 15) << 4;
}

INLINE piece piece_iq1_m(const uint8_t *in, int index) {
    const uint32_t rest = bits_at(in + 32 + 2 * index), scales = bits_at(in + 48 + index / 2 * 2) >> index % 2 * 6;
    piece p = {.s = {scales & 7, scales >> 3 & 7}};
    for (int i = 0; i < 4; i++)
        p.octets[i] =
            tmac_iq1_s_codes[in[4 * index + i] | (rest >> 4 * i & 7) << 8] | (rest >> (4 * i + 3) & 1) * SHIFT_DOWN;
    return p;
}

static void expand_iq1_m(tmac_expansion e) { expand(e, 16, d_iq1_m, piece_iq1_m); }

static float weight_iq1_m(const uint8_t *in, int col) {
    const int rest = (in[32 + col / 16] >> col / 8 % 2 * 4) % 16, entry = in[col / 8] + rest % 8 * 256;
    const int s = (bits_at(in + 48 + col / 64 * 2) >> col / 16 % 4 * 3) % 8;
    int d = 0;
    for (int i = 3; i >= 0; i--) d = 16 * d + bits_at(in + 48 + 2 * i) / 4096;
    return tmac_half_value(d) * (2 * s + 1) * (tmac_iq1_s_grid[8 * entry + col % 8] + (rest < 8 ? 0.125f : -0.125f));
}

/* ---- IQ2_XXS: for each 32 columns, four bytes of index and a word of four times 7 signs and an s.
 * W = d * (2 * s + 1) / 8 * grid * sign ---- */

INLINE piece piece_iq2_xxs(const uint8_t *in, int index) {
    const uint32_t rest = word_at(in + 6 + 8 * index);
    piece p = {.s = {rest >> 28}};
    for (int i = 0; i < 4; i++)
        p.octets[i] = tmac_iq2_xxs_codes[in[2 + 8 * index + i]] | tmac_seven_signs[rest >> 7 * i & 127];
    return p;
}

static void expand_iq2_xxs(tmac_expansion e) { expand(e, 32, bits_at, piece_iq2_xxs); }

static float weight_iq2_xxs(const uint8_t *in, int col) {
    const uint8_t *own = in + 2 + col / 32 * 8;
    const float sign = sign_of_seven(word_at(own + 4) >> col / 8 % 4 * 7, col);
    return half_at(in) * (own[7] / 16 * 2 + 1) / 8 * tmac_iq2_xxs_grid[8 * own[col / 8 % 4] + col % 8] * sign;
}

/* ---- IQ2_XS: 9 bits of index and 7 signs for each octet; then a nibble s for each 16 columns ---- */

INLINE piece piece_iq2_xs(const uint8_t *in, int index) {
    piece p = {.s = {in[66 + index] & 15, in[66 + index] >> 4}};
    for (int i = 0; i < 4; i++) {
        const uint32_t both = bits_at(in + 2 + 8 * index + 2 * i);
        p.octets[i] = tmac_iq2_xs_codes[both & 511] | tmac_seven_signs[both >> 9];
    }
    return p;
}

static void expand_iq2_xs(tmac_expansion e) { expand(e, 16, bits_at, piece_iq2_xs); }

static float weight_iq2_xs(const uint8_t *in, int col) {
    const int both = bits_at(in + 2 + col / 8 * 2), s = (in[66 + col / 32] >> col / 16 % 2 * 4) % 16;
    return half_at(in) * (2 * s + 1) / 8 * tmac_iq2_xs_grid[both % 512 * 8 + col % 8] * sign_of_seven(both / 512, col);
}

/* ---- IQ2_S: for each octet a byte of index, then a byte of signs, then 2 more bits; and the nibbles s ---- */

INLINE piece piece_iq2_s(const uint8_t *in, int index) {
    piece p = {.s = {in[74 + index] & 15, in[74 + index] >> 4}};
    for (int i = 0; i < 4; i++)
        p.octets[i] = tmac_iq2_s_codes[in[2 + 4 * index + i] | (in[66 + index] >> 2 * i & 3) << 8] |
                      tmac_eight_signs[in[34 + 4 * index + i]];
    return p;
}

static void expand_iq2_s(tmac_expansion e) { expand(e, 16, bits_at, piece_iq2_s); }

static float weight_iq2_s(const uint8_t *in, int col) {
    const int entry = in[2 + col / 8] + (in[66 + col / 32] >> col / 8 % 4 * 2) % 4 * 256;
    const int s = (in[74 + col / 32] >> col / 16 % 2 * 4) % 16;
    return half_at(in) * (2 * s + 1) / 8 * tmac_iq2_s_grid[8 * entry + col % 8] * sign_of(in[34 + col / 8], col);
}

/* ---- IQ3_XXS: a byte of index for each four columns; then words as IQ2_XXS has. W = d * (2 * s + 1) / 4 * grid * sign
 * ---- */

INLINE piece piece_iq3_xxs(const uint8_t *in, int index) {
    const uint8_t *entries = in + 2 + 8 * index;
    const uint32_t rest = word_at(in + 66 + 4 * index);
    piece p = {.s = {rest >> 28}};
    for (int i = 0; i < 4; i++)
        p.octets[i] = tmac_iq3_xxs_codes[entries[2 * i]] | tmac_iq3_xxs_codes[entries[2 * i + 1]] << 4 |
                      tmac_seven_signs[rest >> 7 * i & 127];
    return p;
}

static void expand_iq3_xxs(tmac_expansion e) { expand(e, 32, bits_at, piece_iq3_xxs); }

static float weight_iq3_xxs(const uint8_t *in, int col) {
    const uint8_t *rest = in + 66 + col / 32 * 4;
    const float sign = sign_of_seven(word_at(rest) >> col / 8 % 4 * 7, col);
    return half_at(in) * (rest[3] / 16 * 2 + 1) / 4 * tmac_iq3_xxs_grid[4 * in[2 + col / 4] + col % 4] * sign;
}

/* ---- IQ3_S: for each four columns a byte of index, then a ninth bit; the signs; a nibble s for each 32 columns.
 * W = d * (2 * s + 1) * grid * sign ---- */

INLINE piece piece_iq3_s(const uint8_t *in, int index) {
    piece p = {.s = {in[106 + index / 2] >> index % 2 * 4 & 15}};
    for (int i = 0; i < 4; i++) p.octets[i] = tmac_eight_signs[in[74 + 4 * index + i]];
    for (int i = 0; i < 8; i++)
        p.octets[i / 2] |= tmac_iq3_s_codes[in[2 + 8 * index + i] | (in[66 + index] >> i & 1) << 8] << i % 2 * 4;
    return p;
}

static void expand_iq3_s(tmac_expansion e) { expand(e, 32, bits_at, piece_iq3_s); }

static float weight_iq3_s(const uint8_t *in, int col) {
    const int entry = in[2 + col / 4] + (in[66 + col / 32] >> col / 4 % 8) % 2 * 256;
    const int s = (in[106 + col / 64] >> col / 32 % 2 * 4) % 16;
    return half_at(in) * (2 * s + 1) * tmac_iq3_s_grid[4 * entry + col % 4] * sign_of(in[74 + col / 8], col);
}

const tmac_block_reader tmac_iq1_s_reader = {.weight = weight_iq1_s, expand_iq1_s, put_bits},
                        tmac_iq1_m_reader = {.weight = weight_iq1_m, expand_iq1_m, put_d_iq1_m},
                        tmac_iq2_xxs_reader = {.weight = weight_iq2_xxs, expand_iq2_xxs, put_bits},
                        tmac_iq2_xs_reader = {.weight = weight_iq2_xs, expand_iq2_xs, put_bits},
                        tmac_iq2_s_reader = {.weight = weight_iq2_s, expand_iq2_s, put_bits},
                        tmac_iq3_xxs_reader = {.weight = weight_iq3_xxs, expand_iq3_xxs, put_bits},
                        tmac_iq3_s_reader = {.weight = weight_iq3_s, expand_iq3_s, put_bits};
