/* A source reads one kind of file tensor. It knows nothing of the kernels, and they nothing of it.
 *
 * All sources give W = scale * (code - midpoint) + offset, where the midpoint is (2^bits - 1) / 2. Where the tensor's
 * factors store no offset, it must be the one that they imply.
 */
#pragma once

#include "kernels.h"

#define TMAC_MAX_TILE_ROWS 32
#define TMAC_MAX_BITS 4
#define TMAC_STRIP_COLS 512 /* a multiple of every kernel's group, and of every block */

/* Some rows and columns of codes. Bit j of nibbles[plane][quad][row] is that plane's bit of column 4 * quad + j. */
typedef struct {
    int32_t first_row, rows;   /* multiples of 8. Rows past the tensor's end may hold anything: their results are dropped */
    int32_t first_quad, quads; /* of whole groups of the kernels */
    uint8_t nibbles[TMAC_MAX_BITS][TMAC_STRIP_COLS / 4][TMAC_MAX_TILE_ROWS];
} tmac_strip;

/* The factors of eight rows. In a group, W = d * scale * code - m * min, or without minimums d * scale * (code - half). */
typedef struct {
    _Float16 d[8], m[8];
    int8_t scales[TMAC_SUPER_BLOCK_COLS / 16][8], mins[TMAC_SUPER_BLOCK_COLS / 16][8];
} tmac_super_block;

typedef struct {
    /* Fills in what the source fixes, and returns why the description is impossible, or NULL. */
    const char *(*complete)(tmac_tensor *tensor);
    size_t (*bytes)(const tmac_tensor *tensor); /* a column map, if there is one, comes last */
    void (*read_codes)(const tmac_tensor *tensor, const uint8_t *data, tmac_strip *strip);
    /* Of eight rows, from a multiple of 8. Rows past the end repeat earlier ones. */
    void (*read_factors)(const tmac_tensor *tensor, const uint8_t *data, int32_t row, int32_t group, float scales[8],
                         float offsets[8]);
    /* In place of that, where the factors have super-blocks. */
    void (*read_super_block)(const tmac_tensor *tensor, const uint8_t *data, int32_t row, int32_t col,
                             tmac_super_block *out);

    /* The rest serves the check of the kernels. */

    /* Gives a tensor of this kind whatever else it needs to have 32 * n rows, and about its columns. */
    void (*fit_sample)(tmac_tensor *tensor);
    /* Makes random bytes a valid tensor with plausible factors. */
    void (*mend_random)(const tmac_tensor *tensor, uint8_t *data, uint64_t *random);
    /* Straight from the format's definition, sharing nothing with the readers above. */
    void (*dequantize_row)(const tmac_tensor *tensor, const uint8_t *data, int32_t row, float *weights);
} tmac_source_reader;

extern const tmac_source_reader tmac_int_n_reader, tmac_stock_reader;

const tmac_source_reader *tmac_reader_of(const tmac_tensor *tensor);
tmac_factors tmac_factors_of(const tmac_tensor *tensor);

static inline int32_t tmac_group_cols(const tmac_tensor *t) { return t->group_size ? t->group_size : t->cols; }
static inline int32_t tmac_input_width(const tmac_tensor *t) { return t->inputs ? t->inputs : t->cols; }
static inline size_t tmac_map_bytes(const tmac_tensor *t) { return t->inputs ? sizeof(int32_t) * t->cols : 0; }
