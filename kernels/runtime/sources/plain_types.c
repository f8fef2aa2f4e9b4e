/* The types with 32 evenly spaced codes c to a block, a float16 scale d, and perhaps a float16 m that is added. */
#include "blocks.h"

#define SIGN 0x8000 /* a format's minimum is taken off */

static int five_bits_of(const uint8_t *tops, int col) {
    return nibble_of(tops + 4, 16, col) + (tops[col / 8] >> col % 8) % 2 * 16;
}

/* ---- Q4_0: d, then a run of 16 bytes. W = d * (c - 8) ---- */

static void read_q4_0(const uint8_t *restrict in, tmac_block *restrict b) {
    b->scales[0] = bits_at(in);
    read_runs(in + 2, b->codes, 32, 0, 4, 16);
}

static void write_q4_0(const tmac_block *restrict b, uint8_t *restrict out) {
    put_bits(out, b->scales[0]);
    write_runs(b->codes, out + 2, 32, 0, 4, 16);
}

static float weight_q4_0(const uint8_t *in, int col) { return half_at(in) * (nibble_of(in + 2, 16, col) - 8); }

const tmac_block_reader tmac_q4_0_reader = {read_q4_0, write_q4_0, weight_q4_0};

/* ---- Q4_1: d and m, then a run of 16 bytes. W = d * c + m ---- */

static void read_q4_1(const uint8_t *restrict in, tmac_block *restrict b) {
    b->scales[0] = bits_at(in);
    b->offsets[0] = bits_at(in + 2) ^ SIGN;
    read_runs(in + 4, b->codes, 32, 0, 4, 16);
}

static void write_q4_1(const tmac_block *restrict b, uint8_t *restrict out) {
    put_bits(out, b->scales[0]);
    put_bits(out + 2, b->offsets[0] ^ SIGN);
    write_runs(b->codes, out + 4, 32, 0, 4, 16);
}

static float weight_q4_1(const uint8_t *in, int col) {
    return half_at(in) * nibble_of(in + 4, 16, col) + half_at(in + 2);
}

const tmac_block_reader tmac_q4_1_reader = {read_q4_1, write_q4_1, weight_q4_1};

/* ---- Q5_0: d, each code's top bit, then a run of 16 bytes. W = d * (c - 16) ---- */

static void read_q5_0(const uint8_t *restrict in, tmac_block *restrict b) {
    b->scales[0] = bits_at(in);
    read_runs(in + 6, b->codes, 32, 0, 4, 16);
    read_bits(in + 2, b->codes, 32, 4);
}

static void write_q5_0(const tmac_block *restrict b, uint8_t *restrict out) {
    put_bits(out, b->scales[0]);
    write_runs(b->codes, out + 6, 32, 0, 4, 16);
    write_runs(b->codes, out + 2, 32, 4, 1, 1);
}

static float weight_q5_0(const uint8_t *in, int col) { return half_at(in) * (five_bits_of(in + 2, col) - 16); }

const tmac_block_reader tmac_q5_0_reader = {read_q5_0, write_q5_0, weight_q5_0};

/* ---- Q5_1: d and m, then the same. W = d * c + m ---- */

static void read_q5_1(const uint8_t *restrict in, tmac_block *restrict b) {
    b->scales[0] = bits_at(in);
    b->offsets[0] = bits_at(in + 2) ^ SIGN;
    read_runs(in + 8, b->codes, 32, 0, 4, 16);
    read_bits(in + 4, b->codes, 32, 4);
}

static void write_q5_1(const tmac_block *restrict b, uint8_t *restrict out) {
    put_bits(out, b->scales[0]);
    put_bits(out + 2, b->offsets[0] ^ SIGN);
    write_runs(b->codes, out + 8, 32, 0, 4, 16);
    write_runs(b->codes, out + 4, 32, 4, 1, 1);
}

static float weight_q5_1(const uint8_t *in, int col) {
    return half_at(in) * five_bits_of(in + 4, col) + half_at(in + 2);
}

const tmac_block_reader tmac_q5_1_reader = {read_q5_1, write_q5_1, weight_q5_1};

/* ---- Q8_0: d, then an int8 q for each column. W = d * q ---- */

static void read_q8_0(const uint8_t *restrict in, tmac_block *restrict b) {
    b->scales[0] = bits_at(in);
    for (int col = 0; col < 32; col++) b->codes[col] = in[2 + col] ^ 128;
}

static void write_q8_0(const tmac_block *restrict b, uint8_t *restrict out) {
    put_bits(out, b->scales[0]);
    for (int col = 0; col < 32; col++) out[2 + col] = b->codes[col] ^ 128;
}

static float weight_q8_0(const uint8_t *in, int col) { return half_at(in) * (int8_t) in[2 + col]; }

const tmac_block_reader tmac_q8_0_reader = {read_q8_0, write_q8_0, weight_q8_0};
