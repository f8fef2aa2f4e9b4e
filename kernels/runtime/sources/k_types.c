/* The K types. A block is 256 codes c, with a float16 d and perhaps m, and each group's multipliers s and t of those.
 */
#include "blocks.h"

static int two_bits_in_runs(const uint8_t *runs, int col) {
    return runs[col / 128 * 32 + col % 32] >> col / 32 % 4 * 2 & 3;
}

/* ---- Q2_K: s and t in a byte for each 16 columns, two runs of 32 bytes, d and m. W = d * s * c - m * t ---- */

static void read_q2_k(const uint8_t *restrict in, tmac_block *restrict b) {
    b->d = bits_at(in + 80);
    b->m = bits_at(in + 82);
    for (int group = 0; group < 16; group++) {
        b->scales[group] = in[group] & 15;
        b->offsets[group] = in[group] >> 4;
    }
    read_runs(in + 16, b->codes, 256, 0, 2, 32);
}

static void write_q2_k(const tmac_block *restrict b, uint8_t *restrict out) {
    put_bits(out + 80, b->d);
    put_bits(out + 82, b->m);
    for (int group = 0; group < 16; group++) out[group] = (b->scales[group] & 15) | b->offsets[group] << 4;
    write_runs(b->codes, out + 16, 256, 0, 2, 32);
}

static float weight_q2_k(const uint8_t *in, int col) {
    int both = in[col / 16];
    return half_at(in + 80) * (both % 16) * two_bits_in_runs(in + 16, col) - half_at(in + 82) * (both / 16);
}

const tmac_block_reader tmac_q2_k_reader = {read_q2_k, write_q2_k, weight_q2_k};

/* ---- Q3_K: the codes' top bits, their low bits, a 6-bit s for each 16 columns, d. W = d * (s - 32) * (c - 4) ---- */

static void read_q3_k(const uint8_t *restrict in, tmac_block *restrict b) {
    uint8_t multipliers[16];
    read_runs(in + 96, multipliers, 16, 0, 4, 8);
    read_runs(in + 104, multipliers, 16, 4, 2, 4);
    for (int group = 0; group < 16; group++) b->scales[group] = (uint8_t) (multipliers[group] - 32);
    b->d = bits_at(in + 108);
    read_runs(in + 32, b->codes, 256, 0, 2, 32);
    read_runs(in, b->codes, 256, 2, 1, 32);
}

static void write_q3_k(const tmac_block *restrict b, uint8_t *restrict out) {
    uint8_t multipliers[16];
    for (int group = 0; group < 16; group++) multipliers[group] = b->scales[group] + 32;
    write_runs(multipliers, out + 96, 16, 0, 4, 8);
    write_runs(multipliers, out + 104, 16, 4, 2, 4);
    put_bits(out + 108, b->d);
    write_runs(b->codes, out + 32, 256, 0, 2, 32);
    write_runs(b->codes, out, 256, 2, 1, 32);
}

static float weight_q3_k(const uint8_t *in, int col) {
    int group = col / 16, s = group < 8 ? in[96 + group] % 16 : in[88 + group] / 16;
    s += in[104 + group % 4] / (1 << 2 * (group / 4)) % 4 * 16;
    int level = two_bits_in_runs(in + 32, col) - (in[col % 32] & 1 << col / 32 ? 0 : 4);
    return half_at(in + 108) * (s - 32) * level;
}

const tmac_block_reader tmac_q3_k_reader = {read_q3_k, write_q3_k, weight_q3_k};

/* ---- Q4_K: d, m, a 6-bit s and t for each 32 columns, four runs of 32 bytes. W = d * s * c - m * t ---- */

/* The last four groups each have a nibble, and the two top bits of an earlier group's byte. */
static inline void read_qparams(const uint8_t *restrict in, tmac_block *restrict b) {
    b->d = bits_at(in);
    b->m = bits_at(in + 2);
    for (int group = 0; group < 4; group++) {
        const uint8_t s = in[4 + group], t = in[8 + group], nibbles = in[12 + group];
        b->scales[group] = s & 63;
        b->scales[4 + group] = (nibbles & 15) | s >> 6 << 4;
        b->offsets[group] = t & 63;
        b->offsets[4 + group] = nibbles >> 4 | t >> 6 << 4;
    }
}

static void write_qparams(const tmac_block *restrict b, uint8_t *restrict out) {
    put_bits(out, b->d);
    put_bits(out + 2, b->m);
    for (int group = 0; group < 4; group++) {
        out[4 + group] = b->scales[group] | b->scales[4 + group] >> 4 << 6;
        out[8 + group] = b->offsets[group] | b->offsets[4 + group] >> 4 << 6;
        out[12 + group] = (b->scales[4 + group] & 15) | b->offsets[4 + group] << 4;
    }
}

static int nibble_in_runs(const uint8_t *runs, int col) {
    return runs[col / 64 * 32 + col % 32] >> col / 32 % 2 * 4 & 15;
}

static float weight_of_code(const uint8_t *in, int col, int code) {
    int group = col / 32;
    int s = group < 4 ? in[4 + group] % 64 : in[8 + group] % 16 + in[group] / 64 * 16;
    int t = group < 4 ? in[8 + group] % 64 : in[8 + group] / 16 + in[4 + group] / 64 * 16;
    return half_at(in) * s * code - half_at(in + 2) * t;
}

static void read_q4_k(const uint8_t *restrict in, tmac_block *restrict b) {
    read_qparams(in, b);
    read_runs(in + 16, b->codes, 256, 0, 4, 32);
}

static void write_q4_k(const tmac_block *restrict b, uint8_t *restrict out) {
    write_qparams(b, out);
    write_runs(b->codes, out + 16, 256, 0, 4, 32);
}

static float weight_q4_k(const uint8_t *in, int col) { return weight_of_code(in, col, nibble_in_runs(in + 16, col)); }

const tmac_block_reader tmac_q4_k_reader = {read_q4_k, write_q4_k, weight_q4_k};

/* ---- Q5_K: the same, with a run of the codes' top bits before their nibbles ---- */

static void read_q5_k(const uint8_t *restrict in, tmac_block *restrict b) {
    read_qparams(in, b);
    read_runs(in + 48, b->codes, 256, 0, 4, 32);
    read_runs(in + 16, b->codes, 256, 4, 1, 32);
}

static void write_q5_k(const tmac_block *restrict b, uint8_t *restrict out) {
    write_qparams(b, out);
    write_runs(b->codes, out + 48, 256, 0, 4, 32);
    write_runs(b->codes, out + 16, 256, 4, 1, 32);
}

static float weight_q5_k(const uint8_t *in, int col) {
    return weight_of_code(in, col, nibble_in_runs(in + 48, col) + (in[16 + col % 32] & 1 << col / 32 ? 16 : 0));
}

const tmac_block_reader tmac_q5_k_reader = {read_q5_k, write_q5_k, weight_q5_k};

/* ---- Q6_K: nibbles in runs of 64, top bits in runs of 32, an int8 s for each 16 columns, d. W = d * s * (c - 32) ----
 */

static void read_q6_k(const uint8_t *restrict in, tmac_block *restrict b) {
    b->d = bits_at(in + 208);
    for (int group = 0; group < 16; group++) b->scales[group] = in[192 + group];
    read_runs(in, b->codes, 256, 0, 4, 64);
    read_runs(in + 128, b->codes, 256, 4, 2, 32);
}

static void write_q6_k(const tmac_block *restrict b, uint8_t *restrict out) {
    put_bits(out + 208, b->d);
    for (int group = 0; group < 16; group++) out[192 + group] = (uint8_t) b->scales[group];
    write_runs(b->codes, out, 256, 0, 4, 64);
    write_runs(b->codes, out + 128, 256, 4, 2, 32);
}

static float weight_q6_k(const uint8_t *in, int col) {
    int byte = in[col / 128 * 64 + col % 64],
        code = (col % 128 < 64 ? byte % 16 : byte / 16) + 16 * two_bits_in_runs(in + 128, col);
    return half_at(in + 208) * (int8_t) in[192 + col / 16] * (code - 32);
}

const tmac_block_reader tmac_q6_k_reader = {read_q6_k, write_q6_k, weight_q6_k};
