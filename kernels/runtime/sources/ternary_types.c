/* Q1_0, and the types with W = d * (c - 1), where c is a stored code and d the block's float16 scale.
 *
 * Those are read as code = 3 - c with a row scale of -1, which gives the same weights: -d * (3 - c - 1.5) + d / 2. The
 * offset is then -scale / 2, and takes neither memory nor time.
 */
#include "blocks.h"

static inline uint8_t *reversed_codes(const uint8_t *codes, uint8_t *out, int cols) {
    for (int col = 0; col < cols; col++) out[col] = 3 - codes[col];
    return out;
}

/* ---- Q1_0: d, then a bit for each column. W = d * (2c - 1) ---- */

static void read_q1_0(const uint8_t *restrict in, tmac_block *restrict b) {
    b->scales[0] = bits_at(in);
    read_bits(in + 2, b->codes, 128, 0);
}

static void write_q1_0(const tmac_block *restrict b, uint8_t *restrict out) {
    put_bits(out, b->scales[0]);
    write_runs(b->codes, out + 2, 128, 0, 1, 1);
}

static float weight_q1_0(const uint8_t *in, int col) {
    return in[2 + col / 8] >> col % 8 & 1 ? half_at(in) : -half_at(in);
}

const tmac_block_reader tmac_q1_0_reader = {read_q1_0, write_q1_0, weight_q1_0};

/* ---- Q2_0: d, then four columns in each byte ---- */

static void read_q2_0(const uint8_t *restrict in, tmac_block *restrict b) {
    b->scales[0] = bits_at(in);
    for (int i = 0; i < 16; i++) {
        uint32_t four = (uint8_t) ~in[2 + i];
        four = (four | four << 6 | four << 12 | four << 18) & 0x03030303u;
        memcpy(b->codes + 4 * i, &four, 4);
    }
}

static void write_q2_0(const tmac_block *restrict b, uint8_t *restrict out) {
    put_bits(out, b->scales[0]);
    write_runs(reversed_codes(b->codes, (uint8_t[64]){0}, 64), out + 2, 64, 0, 2, 1);
}

static float weight_q2_0(const uint8_t *in, int col) {
    return half_at(in) * ((in[2 + col / 4] >> 2 * (col % 4) & 3) - 1);
}

const tmac_block_reader tmac_q2_0_reader = {read_q2_0, write_q2_0, weight_q2_0};

/* ---- TQ2_0: two runs of 32 bytes, then d, which both its groups have ---- */

static void read_tq2_0(const uint8_t *restrict in, tmac_block *restrict b) {
    b->scales[0] = b->scales[1] = bits_at(in + 64);
    read_runs(in, b->codes, 256, 0, 2, 32);
    reversed_codes(b->codes, b->codes, 256);
}

static void write_tq2_0(const tmac_block *restrict b, uint8_t *restrict out) {
    put_bits(out + 64, b->scales[0]);
    write_runs(reversed_codes(b->codes, (uint8_t[256]){0}, 256), out, 256, 0, 2, 32);
}

static float weight_tq2_0(const uint8_t *in, int col) {
    return half_at(in + 64) * ((in[col / 128 * 32 + col % 32] >> col / 32 % 4 * 2 & 3) - 1);
}

const tmac_block_reader tmac_tq2_0_reader = {read_tq2_0, write_tq2_0, weight_tq2_0};

/* ---- TQ1_0: runs of 32, 16 and 4 bytes, then d. A byte is a fraction of 256 with 5, 5 or 4 digits in base 3 ---- */

static inline void read_digits(const uint8_t *restrict in, uint8_t *restrict codes, int run, int digits) {
    for (int digit = 0, power = 1; digit < digits; digit++, power *= 3)
        for (int i = 0; i < run; i++) codes[digit * run + i] = 3 - ((uint8_t) (in[i] * power) * 3 >> 8);
}

static void write_digits(const uint8_t *restrict codes, uint8_t *restrict out, int run, int digits) {
    for (int i = 0; i < run; i++) {
        int number = 0;
        for (int digit = 0; digit < 5; digit++) number = 3 * number + (digit < digits ? 3 - codes[digit * run + i] : 0);
        out[i] = (number * 256 + 242) / 243;
    }
}

static void read_tq1_0(const uint8_t *restrict in, tmac_block *restrict b) {
    b->scales[0] = b->scales[1] = bits_at(in + 52);
    read_digits(in, b->codes, 32, 5);
    read_digits(in + 32, b->codes + 160, 16, 5);
    read_digits(in + 48, b->codes + 240, 4, 4);
}

static void write_tq1_0(const tmac_block *restrict b, uint8_t *restrict out) {
    put_bits(out + 52, b->scales[0]);
    write_digits(b->codes, out, 32, 5);
    write_digits(b->codes + 160, out + 32, 16, 5);
    write_digits(b->codes + 240, out + 48, 4, 4);
}

static float weight_tq1_0(const uint8_t *in, int col) {
    int byte = col < 160 ? col % 32 : col < 240 ? 32 + col % 16 : 48 + col % 4;
    int digit = col < 160 ? col / 32 : col < 240 ? (col - 160) / 16 : (col - 240) / 4;
    int fraction = in[byte];
    while (digit--) fraction = fraction * 3 % 256;
    return half_at(in + 52) * (fraction * 3 / 256 - 1);
}

const tmac_block_reader tmac_tq1_0_reader = {read_tq1_0, write_tq1_0, weight_tq1_0};
