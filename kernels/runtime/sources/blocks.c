/* In the comments, c is a stored code and d the block's float16 scale.
 *
 * The types with W = d * (c - 1) are read as code = 3 - c and scale = -d, which gives the same weights:
 * -d * (3 - c - 1.5) + d / 2. The offset is then -scale / 2, and takes neither memory nor time.
 */
#include "blocks.h"

#include <string.h>

static float half_at(const uint8_t *bytes) {
    _Float16 value;
    return memcpy(&value, bytes, 2), value;
}

/* Each run of `run` bytes holds 8 / bits runs of codes, the first in its lowest bits. */
static inline void unpack_runs(const uint8_t *restrict in, uint8_t *restrict codes, int cols, int bits, int run) {
    for (; cols; cols -= run * 8 / bits, in += run)
        for (int shift = 0; shift < 8; shift += bits, codes += run)
            for (int i = 0; i < run; i++) codes[i] = in[i] >> shift & ((1 << bits) - 1);
}

static void pack_runs(const uint8_t *restrict codes, uint8_t *restrict out, int cols, int bits, int run) {
    for (; cols; cols -= run * 8 / bits, out += run)
        for (int shift = 0; shift < 8; shift += bits, codes += run)
            for (int i = 0; i < run; i++) out[i] |= (codes[i] & ((1 << bits) - 1)) << shift;
}

static inline void turn_round(uint8_t *codes, int cols) {
    for (int col = 0; col < cols; col++) codes[col] = 3 - codes[col];
}

/* ---- Q1_0: d, then a bit for each column. W = d * (2c - 1) ---- */

static void unpack_q1_0(const uint8_t *restrict block, uint8_t *restrict codes) {
    for (int i = 0; i < 32; i++) { /* the product spreads a nibble's bits over four bytes */
        uint32_t four = (block[2 + i / 2] >> 4 * (i % 2) & 15) * 0x00204081u & 0x01010101u;
        memcpy(codes + 4 * i, &four, 4);
    }
}

static void pack_q1_0(uint8_t *restrict codes, uint8_t *restrict block) { pack_runs(codes, block + 2, 128, 1, 1); }

static float weight_q1_0(const uint8_t *block, int col) {
    return block[2 + col / 8] >> col % 8 & 1 ? half_at(block) : -half_at(block);
}

/* ---- Q2_0: d, then four columns in each byte. W = d * (c - 1) ---- */

static void unpack_q2_0(const uint8_t *restrict block, uint8_t *restrict codes) {
    for (int i = 0; i < 16; i++) {
        uint32_t four = (uint8_t) ~block[2 + i];
        four = (four | four << 6 | four << 12 | four << 18) & 0x03030303u;
        memcpy(codes + 4 * i, &four, 4);
    }
}

static void pack_q2_0(uint8_t *restrict codes, uint8_t *restrict block) {
    turn_round(codes, 64);
    pack_runs(codes, block + 2, 64, 2, 1);
}

static float weight_q2_0(const uint8_t *block, int col) {
    return half_at(block) * ((block[2 + col / 4] >> 2 * (col % 4) & 3) - 1);
}

/* ---- TQ2_0: two runs of 32 bytes, then d. W = d * (c - 1) ---- */

static void unpack_tq2_0(const uint8_t *restrict block, uint8_t *restrict codes) {
    unpack_runs(block, codes, 256, 2, 32);
    turn_round(codes, 256);
}

static void pack_tq2_0(uint8_t *restrict codes, uint8_t *restrict block) {
    turn_round(codes, 256);
    pack_runs(codes, block, 256, 2, 32);
}

static int two_bits_in_runs(const uint8_t *runs, int col) {
    return runs[col / 128 * 32 + col % 32] >> col / 32 % 4 * 2 & 3;
}

static float weight_tq2_0(const uint8_t *block, int col) {
    return half_at(block + 64) * (two_bits_in_runs(block, col) - 1);
}

/* ---- TQ1_0: runs of 32, 16 and 4 bytes, then d. A byte is a fraction of 256 with 5, 5 or 4 digits in base 3 ---- */

static inline void unpack_digits(const uint8_t *restrict in, uint8_t *restrict codes, int run, int digits) {
    for (int digit = 0, power = 1; digit < digits; digit++, power *= 3)
        for (int i = 0; i < run; i++) codes[digit * run + i] = (uint8_t) (in[i] * power) * 3 >> 8;
}

static void unpack_tq1_0(const uint8_t *restrict block, uint8_t *restrict codes) {
    unpack_digits(block, codes, 32, 5);
    unpack_digits(block + 32, codes + 160, 16, 5);
    unpack_digits(block + 48, codes + 240, 4, 4);
    turn_round(codes, 256);
}

static void pack_digits(const uint8_t *restrict codes, uint8_t *restrict out, int run, int digits) {
    for (int i = 0; i < run; i++) {
        int number = 0;
        for (int digit = 0; digit < 5; digit++) number = 3 * number + (digit < digits ? codes[digit * run + i] : 0);
        out[i] = (number * 256 + 242) / 243;
    }
}

static void pack_tq1_0(uint8_t *restrict codes, uint8_t *restrict block) {
    turn_round(codes, 256);
    pack_digits(codes, block, 32, 5);
    pack_digits(codes + 160, block + 32, 16, 5);
    pack_digits(codes + 240, block + 48, 4, 4);
}

static float weight_tq1_0(const uint8_t *block, int col) {
    int byte = col < 160 ? col % 32 : col < 240 ? 32 + col % 16 : 48 + col % 4;
    int digit = col < 160 ? col / 32 : col < 240 ? (col - 160) / 16 : (col - 240) / 4;
    int fraction = block[byte];
    while (digit--) fraction = fraction * 3 % 256;
    return half_at(block + 52) * (fraction * 3 / 256 - 1);
}

/* ---- Q4_0: d, then a run of 16 bytes. W = d * (c - 8) ---- */

static void unpack_q4_0(const uint8_t *restrict block, uint8_t *restrict codes) {
    unpack_runs(block + 2, codes, 32, 4, 16);
}

static void pack_q4_0(uint8_t *restrict codes, uint8_t *restrict block) { pack_runs(codes, block + 2, 32, 4, 16); }

static float weight_q4_0(const uint8_t *block, int col) {
    return half_at(block) * ((col < 16 ? block[2 + col] % 16 : block[2 + col - 16] / 16) - 8);
}

/* ---- Q4_1: d and m, then a run of 16 bytes. W = d * c + m ---- */

static void unpack_q4_1(const uint8_t *restrict block, uint8_t *restrict codes) {
    unpack_runs(block + 4, codes, 32, 4, 16);
}

static void pack_q4_1(uint8_t *restrict codes, uint8_t *restrict block) { pack_runs(codes, block + 4, 32, 4, 16); }

static float weight_q4_1(const uint8_t *block, int col) {
    return half_at(block) * (col < 16 ? block[4 + col] % 16 : block[4 + col - 16] / 16) + half_at(block + 2);
}

/* ---- Q2_K: a byte for each 16 columns, two runs of 32 bytes, d and m. W = d * low nibble * c - m * high nibble ---- */

static void unpack_q2_k(const uint8_t *restrict block, uint8_t *restrict codes) {
    unpack_runs(block + 16, codes, 256, 2, 32);
}

static void multipliers_q2_k(const uint8_t *block, int group, int *scale, int *min) {
    *scale = block[group] & 15, *min = block[group] >> 4;
}

static void pack_q2_k(uint8_t *restrict codes, uint8_t *restrict block) { pack_runs(codes, block + 16, 256, 2, 32); }

static void pack_multipliers_q2_k(uint8_t *block, int group, int scale, int min) { block[group] = scale | min << 4; }

static float weight_q2_k(const uint8_t *block, int col) {
    int both = block[col / 16];
    return half_at(block + 80) * (both % 16) * two_bits_in_runs(block + 16, col) - half_at(block + 82) * (both / 16);
}

/* ---- Q3_K: the codes' top bits, their low bits, 6-bit multipliers s of 16 columns, d. W = d * (s - 32) * (c - 4) ---- */

static void unpack_q3_k(const uint8_t *restrict block, uint8_t *restrict codes) {
    uint8_t top[256];
    unpack_runs(block, top, 256, 1, 32);
    unpack_runs(block + 32, codes, 256, 2, 32);
    for (int col = 0; col < 256; col++) codes[col] |= top[col] << 2;
}

static void multipliers_q3_k(const uint8_t *block, int group, int *scale, int *min) {
    int low = block[96 + (group & 7)] >> (group >> 3) * 4 & 15, high = block[104 + (group & 3)] >> (group >> 2) * 2 & 3;
    *scale = (low | high << 4) - 32, *min = 0;
}

static void pack_q3_k(uint8_t *restrict codes, uint8_t *restrict block) {
    pack_runs(codes, block + 32, 256, 2, 32);
    for (int col = 0; col < 256; col++) codes[col] >>= 2;
    pack_runs(codes, block, 256, 1, 32);
}

static void pack_multipliers_q3_k(uint8_t *block, int group, int scale, int min) {
    block[96 + (group & 7)] |= ((scale + 32) & 15) << (group >> 3) * 4;
    block[104 + (group & 3)] |= (scale + 32) >> 4 << (group >> 2) * 2;
}

static float weight_q3_k(const uint8_t *block, int col) {
    int group = col / 16, s = group < 8 ? block[96 + group] % 16 : block[88 + group] / 16;
    s += block[104 + group % 4] / (1 << 2 * (group / 4)) % 4 * 16;
    int level = two_bits_in_runs(block + 32, col) - (block[col % 32] & 1 << col / 32 ? 0 : 4);
    return half_at(block + 108) * (s - 32) * level;
}

/* ---- Q4_K: d, m, 6-bit multipliers s and t of 32 columns, four runs of 32 bytes. W = d * s * c - m * t ---- */

static void unpack_q4_k(const uint8_t *restrict block, uint8_t *restrict codes) {
    unpack_runs(block + 16, codes, 256, 4, 32);
}

static void multipliers_q4_k(const uint8_t *block, int group, int *scale, int *min) {
    const uint8_t *at = block + 4 + (group & 3);
    if (group < 4) *scale = at[0] & 63, *min = at[4] & 63;
    else *scale = (at[8] & 15) | at[0] >> 6 << 4, *min = at[8] >> 4 | at[4] >> 6 << 4;
}

static void pack_q4_k(uint8_t *restrict codes, uint8_t *restrict block) { pack_runs(codes, block + 16, 256, 4, 32); }

static void pack_multipliers_q4_k(uint8_t *block, int group, int scale, int min) {
    uint8_t *at = block + 4 + (group & 3);
    if (group < 4) at[0] |= scale, at[4] |= min;
    else at[0] |= scale >> 4 << 6, at[4] |= min >> 4 << 6, at[8] = (scale & 15) | min << 4;
}

static float weight_q4_k(const uint8_t *block, int col) {
    int group = col / 32, byte = block[16 + col / 64 * 32 + col % 32];
    int s = group < 4 ? block[4 + group] % 64 : block[8 + group] % 16 + block[group] / 64 * 16;
    int t = group < 4 ? block[8 + group] % 64 : block[8 + group] / 16 + block[4 + group] / 64 * 16;
    return half_at(block) * s * (group % 2 ? byte / 16 : byte % 16) - half_at(block + 2) * t;
}

/* A line is: the name; a block's columns and bytes; bits, group and factors; d_at, min_at and scale_per_d. */
const tmac_block_type tmac_block_types[TMAC_SOURCE_COUNT] = {
    [TMAC_SOURCE_Q1_0] = {"Q1_0", 128, 18, 1, 128, TMAC_FACTORS_CENTRED, 0, 0, 2,
                          unpack_q1_0, NULL, pack_q1_0, NULL, weight_q1_0},
    [TMAC_SOURCE_Q2_0] = {"Q2_0", 64, 18, 2, 64, TMAC_FACTORS_SCALES, 0, 0, -1,
                          unpack_q2_0, NULL, pack_q2_0, NULL, weight_q2_0},
    [TMAC_SOURCE_TQ1_0] = {"TQ1_0", 256, 54, 2, 256, TMAC_FACTORS_SCALES, 52, 0, -1,
                          unpack_tq1_0, NULL, pack_tq1_0, NULL, weight_tq1_0},
    [TMAC_SOURCE_TQ2_0] = {"TQ2_0", 256, 66, 2, 256, TMAC_FACTORS_SCALES, 64, 0, -1,
                          unpack_tq2_0, NULL, pack_tq2_0, NULL, weight_tq2_0},
    [TMAC_SOURCE_Q4_0] = {"Q4_0", 32, 18, 4, 32, TMAC_FACTORS_SCALES, 0, 0, 1,
                          unpack_q4_0, NULL, pack_q4_0, NULL, weight_q4_0},
    [TMAC_SOURCE_Q4_1] = {"Q4_1", 32, 20, 4, 32, TMAC_FACTORS_ZEROS, 0, 2, 1,
                          unpack_q4_1, NULL, pack_q4_1, NULL, weight_q4_1},
    [TMAC_SOURCE_Q2_K] = {"Q2_K", 256, 84, 2, 16, TMAC_FACTORS_SUPER_ZEROS, 80, 82, 1,
                          unpack_q2_k, multipliers_q2_k, pack_q2_k, pack_multipliers_q2_k, weight_q2_k},
    [TMAC_SOURCE_Q3_K] = {"Q3_K", 256, 110, 3, 16, TMAC_FACTORS_SUPER_SCALES, 108, 0, 1,
                          unpack_q3_k, multipliers_q3_k, pack_q3_k, pack_multipliers_q3_k, weight_q3_k},
    [TMAC_SOURCE_Q4_K] = {"Q4_K", 256, 144, 4, 32, TMAC_FACTORS_SUPER_ZEROS, 0, 2, 1,
                          unpack_q4_k, multipliers_q4_k, pack_q4_k, pack_multipliers_q4_k, weight_q4_k},
};
