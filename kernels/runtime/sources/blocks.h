/* ggml's block types. Each is a row of tmac_py/values/block_types.py and a reader, of which stock.c makes a source. */
#pragma once

#include <string.h>

#include "half.h"
#include "source.h"

/* A block taken apart. Each scale and offset has the bits that the type's format stores. */
typedef struct {
    uint8_t codes[TMAC_STRIP_COLS];
    uint16_t scales[TMAC_STRIP_GROUPS], offsets[TMAC_STRIP_GROUPS];
    uint16_t d, m;
} tmac_block;

/* One block of each of some rows, to be written as tiles of one part in the layout of bytes. */
typedef struct {
    const uint8_t *blocks;
    int64_t rows, row_bytes;
    uint8_t *tiles;
    int64_t tile_bytes;
    float row_scale;
} tmac_expansion;

typedef struct {
    void (*read)(const uint8_t *restrict bytes, tmac_block *restrict block);
    /* Its inverse, which adds its bits to zeros. */
    void (*write)(const tmac_block *restrict block, uint8_t *restrict bytes);
    /* One weight, straight from the type's definition. It shares nothing with those two. */
    float (*weight)(const uint8_t *bytes, int col);
    /* A grid type has these in place of `read` and `write`. It is decoded during each product and not once at loading,
     * so `expand` writes tiles directly, with no call for each block. `put_d` sets the scale of a random block. */
    void (*expand)(tmac_expansion work);
    void (*put_d)(uint8_t *bytes, uint16_t d);
} tmac_block_reader;

typedef struct {
    const char *name;
    int32_t cols, bytes; /* of a block */
    tmac_format format;
    float row_scale; /* multiplies every scale and offset */
    const tmac_block_reader *reader;
} tmac_block_type;

/* By their sources. INT_N and the unused numbers have no name. */
extern const tmac_block_type tmac_block_types[TMAC_MAX_SOURCES];

/* Its weights stay as they are in the file, and only panels multiply them. */
static inline bool tmac_is_grid(tmac_source source) {
    return source >= TMAC_SOURCE_IQ1_S && source <= TMAC_SOURCE_IQ3_S;
}

/* ---- For the readers ---- */

static inline uint16_t bits_at(const uint8_t *bytes) { return bytes[0] | bytes[1] << 8; }

static inline void put_bits(uint8_t *bytes, uint16_t bits) {
    bytes[0] = (uint8_t) bits;
    bytes[1] = bits >> 8;
}

static inline float half_at(const uint8_t *bytes) { return tmac_half_value(bits_at(bytes)); }

/* For `weight`. A run of so many bytes has the first half of its columns in the low nibbles. */
static inline int nibble_of(const uint8_t *run, int bytes, int col) {
    return col < bytes ? run[col] % 16 : run[col - bytes] / 16;
}

/* Each run of `run` bytes holds 8 / bits runs of fields, the first in its lowest bits. A field is a code's bits from
 * `first_bit` up, and the lowest is read first. */
static inline void read_runs(const uint8_t *restrict in, uint8_t *restrict codes, int cols, int first_bit, int bits,
                             int run) {
    for (; cols; cols -= run * 8 / bits, in += run)
        for (int shift = 0; shift < 8; shift += bits, codes += run)
            for (int i = 0; i < run; i++)
                codes[i] = (first_bit ? codes[i] : 0) | (in[i] >> shift & ((1 << bits) - 1)) << first_bit;
}

static inline void write_runs(const uint8_t *restrict codes, uint8_t *restrict out, int cols, int first_bit, int bits,
                              int run) {
    for (; cols; cols -= run * 8 / bits, out += run)
        for (int shift = 0; shift < 8; shift += bits, codes += run)
            for (int i = 0; i < run; i++) out[i] |= (codes[i] >> first_bit & ((1 << bits) - 1)) << shift;
}

/* As read_runs with one bit and runs of one byte, but quicker: the product spreads a nibble's bits over four bytes. */
static inline void read_bits(const uint8_t *restrict in, uint8_t *restrict codes, int cols, int bit) {
    for (int quad = 0; quad < cols / 4; quad++) {
        uint32_t four = 0;
        if (bit) memcpy(&four, codes + 4 * quad, 4);
        four |= ((in[quad / 2] >> 4 * (quad % 2) & 15) * 0x00204081u & 0x01010101u) << bit;
        memcpy(codes + 4 * quad, &four, 4);
    }
}
