/* A source reads one kind of tensor in a file. A `tmac_format` is all that sources and kernels know of each other. */
#pragma once

#include "format.h"

#define TMAC_MAX_TILE_ROWS 32
#define TMAC_MAX_PLANES 4
#define TMAC_STRIP_COLS TMAC_SUPER_BLOCK_COLS /* a multiple of every format's group, and of every block */
#define TMAC_STRIP_GROUPS (TMAC_STRIP_COLS / 16)

typedef uint16_t tmac_row_qparams[TMAC_MAX_TILE_ROWS];

/* Some rows and columns. Its groups are the format's, and each scale and offset has the bits that the format stores. */
typedef struct {
    int32_t first_row, rows; /* multiples of 8. Rows past the tensor's end repeat earlier ones */
    int32_t first_col, cols; /* of whole groups */
    uint32_t codes[TMAC_STRIP_COLS / 4][TMAC_MAX_TILE_ROWS]; /* a byte for each of four columns, the first lowest */
    /* If it is asked to, a source that stores planes may give those instead, which halves the time to load INT_N. Bit j
     * of planes[plane][quad][row] is that plane's bit of column 4 * quad + j. */
    bool wants_planes, has_planes;
    uint8_t planes[TMAC_MAX_PLANES][TMAC_STRIP_COLS / 4][TMAC_MAX_TILE_ROWS];
    tmac_row_qparams scales[TMAC_STRIP_GROUPS], offsets[TMAC_STRIP_GROUPS];
    tmac_row_qparams d, m; /* the float16 that those multiply, with super-blocks */
    /* What multiplies all of a row's scales and offsets. Where groups have none, these are its scale and its offset. */
    float row_scales[TMAC_MAX_TILE_ROWS], row_offsets[TMAC_MAX_TILE_ROWS];
    /* A tensor's own levels are centre + step * (first byte + second byte / TMAC_FINE_STEPS), and the scales and
     * offsets take in the centre and the step. The bytes are four for each row, or else one table of 16. */
    float level_centres[TMAC_MAX_TILE_ROWS], level_steps[TMAC_MAX_TILE_ROWS];
    int8_t levels[2][4 * TMAC_MAX_TILE_ROWS];
} tmac_strip;

typedef struct {
    /* Fills in what the source fixes, and returns why the description is impossible, or NULL. */
    const char *(*complete)(tmac_tensor *tensor);
    size_t (*bytes)(const tmac_tensor *tensor); /* a column map, if there is one, comes last */
    bool (*fits)(const tmac_tensor *tensor, const tmac_format *format);
    /* `read_row_scales` fills the members from `row_scales` on, once for a tile. `read_strip` fills the others. */
    void (*read_row_scales)(const tmac_tensor *tensor, const uint8_t *data, const tmac_format *format,
                            tmac_strip *strip);
    void (*read_strip)(const tmac_tensor *tensor, const uint8_t *data, const tmac_format *format, tmac_strip *strip);

    /* The rest serves the check of the kernels. */

    /* Gives a tensor of this kind whatever else it needs to have 32 * n rows, and about its columns. */
    void (*fit_sample)(tmac_tensor *tensor);
    /* Makes random bytes a valid tensor with plausible scales and offsets. */
    void (*make_random_valid)(const tmac_tensor *tensor, uint8_t *data, uint64_t *random);
    /* Straight from the format's definition, sharing nothing with the readers above. */
    void (*dequantize_row)(const tmac_tensor *tensor, const uint8_t *data, int32_t row, float *weights);
} tmac_source_reader;

extern const tmac_source_reader tmac_int_n_reader, tmac_own_levels_reader, tmac_stock_reader;

const tmac_source_reader *tmac_reader_of(const tmac_tensor *tensor);

static inline int32_t tmac_group_cols(const tmac_tensor *t) { return t->group_size ? t->group_size : t->cols; }
static inline int32_t tmac_input_width(const tmac_tensor *t) { return t->inputs ? t->inputs : t->cols; }
static inline size_t tmac_map_bytes(const tmac_tensor *t) { return t->inputs ? sizeof(int32_t) * t->cols : 0; }
