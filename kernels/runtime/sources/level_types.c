/* The types whose 4-bit codes c choose among uneven levels. */
#include <math.h>

#include "blocks.h"

static float iq4_level(int code) {
    return (float[]){-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113}[code];
}

/* A sign, two bits of exponent and one of mantissa. */
static float e2m1(int code) {
    const int exponent = code / 2 % 4, mantissa = code % 2;
    return (code < 8 ? 1 : -1) * (exponent ? (2 + mantissa) * (1 << exponent) / 4.0f : mantissa / 2.0f);
}

/* ---- IQ4_NL: a float16 d, then a run of 16 bytes. W = d * level[c] ---- */

static void read_iq4_nl(const uint8_t *restrict in, tmac_block *restrict b) {
    b->scales[0] = bits_at(in);
    read_runs(in + 2, b->codes, 32, 0, 4, 16);
}

static void write_iq4_nl(const tmac_block *restrict b, uint8_t *restrict out) {
    put_bits(out, b->scales[0]);
    write_runs(b->codes, out + 2, 32, 0, 4, 16);
}

static float weight_iq4_nl(const uint8_t *in, int col) { return half_at(in) * iq4_level(nibble_of(in + 2, 16, col)); }

const tmac_block_reader tmac_iq4_nl_reader = {read_iq4_nl, write_iq4_nl, weight_iq4_nl};

/* ---- IQ4_XS: d, a 6-bit s for each 32 columns with its top bits first, eight runs. W = d * (s - 32) * level[c] ----
 */

static void read_iq4_xs(const uint8_t *restrict in, tmac_block *restrict b) {
    uint8_t multipliers[8];
    read_runs(in + 4, multipliers, 8, 0, 4, 1);
    read_runs(in + 2, multipliers, 8, 4, 2, 1);
    for (int group = 0; group < 8; group++) b->scales[group] = (uint8_t) (multipliers[group] - 32);
    b->d = bits_at(in);
    read_runs(in + 8, b->codes, 256, 0, 4, 16);
}

static void write_iq4_xs(const tmac_block *restrict b, uint8_t *restrict out) {
    uint8_t multipliers[8];
    for (int group = 0; group < 8; group++) multipliers[group] = b->scales[group] + 32;
    write_runs(multipliers, out + 4, 8, 0, 4, 1);
    write_runs(multipliers, out + 2, 8, 4, 2, 1);
    put_bits(out, b->d);
    write_runs(b->codes, out + 8, 256, 0, 4, 16);
}

static float weight_iq4_xs(const uint8_t *in, int col) {
    int group = col / 32, s = (in[4 + group / 2] >> group % 2 * 4) % 16 + (in[2 + group / 4] >> group % 4 * 2) % 4 * 16;
    return half_at(in) * (s - 32) * iq4_level(nibble_of(in + 8 + 16 * group, 16, col % 32));
}

const tmac_block_reader tmac_iq4_xs_reader = {read_iq4_xs, write_iq4_xs, weight_iq4_xs};

/* ---- MXFP4: an exponent e, then a run of 16 bytes. W = 2^(e - 127) * e2m1(c) ---- */

static void read_mxfp4(const uint8_t *restrict in, tmac_block *restrict b) {
    b->scales[0] = in[0];
    read_runs(in + 1, b->codes, 32, 0, 4, 16);
}

static void write_mxfp4(const tmac_block *restrict b, uint8_t *restrict out) {
    out[0] = (uint8_t) b->scales[0];
    write_runs(b->codes, out + 1, 32, 0, 4, 16);
}

static float weight_mxfp4(const uint8_t *in, int col) { return ldexpf(e2m1(nibble_of(in + 1, 16, col)), in[0] - 127); }

const tmac_block_reader tmac_mxfp4_reader = {read_mxfp4, write_mxfp4, weight_mxfp4};

/* ---- NVFP4: an E4M3 s for each 16 columns, four runs of 8 bytes. W = s * e2m1(c) ---- */

/* ggml ignores the sign of an s, and takes NaN for 0. */
static void read_nvfp4(const uint8_t *restrict in, tmac_block *restrict b) {
    for (int group = 0; group < 4; group++) b->scales[group] = in[group] == 127 ? 0 : in[group] & 127;
    read_runs(in + 4, b->codes, 64, 0, 4, 8);
}

static void write_nvfp4(const tmac_block *restrict b, uint8_t *restrict out) {
    for (int group = 0; group < 4; group++) out[group] = b->scales[group] == 127 ? 255 : b->scales[group];
    write_runs(b->codes, out + 4, 64, 0, 4, 8);
}

static float weight_nvfp4(const uint8_t *in, int col) {
    int group = col / 16, exponent = in[group] / 8 % 16, mantissa = in[group] % 8;
    float s = in[group] == 127 ? 0 : exponent ? ldexpf(8 + mantissa, exponent - 10) : ldexpf(mantissa, -9);
    return s * e2m1(nibble_of(in + 4 + 8 * group, 8, col % 16));
}

const tmac_block_reader tmac_nvfp4_reader = {read_nvfp4, write_nvfp4, weight_nvfp4};
