/* The generated kernels for long batches. tmac_py/codegen/panels/layout.py defines a panel, a k-block and a record. */
#pragma once

#include "tmac.h"

#define TMAC_PANEL_ROWS 64
#define TMAC_PANEL_COLS 256

/* Writes `cols` columns of a panel from `tiles` tiles. `weights` is at those columns in the first tile, and that tile's
 * floats are `tail` bytes further. */
typedef void tmac_fold_fn(const uint8_t *weights, uint8_t *panel, int64_t tiles, int64_t tile_bytes, int64_t tail,
                          int64_t cols);

/* Writes one token's part of a k-block, and of the k-block of minimums after it if there is one. `slot` is its place
 * among the record's tokens. */
typedef void tmac_round_fn(const float *x, uint8_t *k_block, int64_t slot, int64_t cols);

/* totals[token][row] += the panel times a tile of tokens */
typedef void tmac_microkernel_fn(const uint8_t *panel, const uint8_t *records, float *totals,
                                 const int64_t *k_block_cols, int64_t k_blocks);

typedef struct {
    tmac_fold_fn *run;
    const struct tmac_weight_format *format;
    int32_t slice_cols, weight_bias; /* of the panel, which a microkernel must share */
    int32_t way;                     /* its index in a microkernel's ways */
    int32_t k_block_cols, minimum_cols;
    int32_t min_tokens; /* from which panels are the fastest way, or 0 if they never are */
} tmac_fold;

/* For one way to split a panel into k-blocks. */
typedef struct {
    tmac_microkernel_fn *multiply;
    tmac_round_fn *round;
    int32_t record_bytes, header_bytes; /* the header is of one k-block */
} tmac_panel_way;

typedef struct {
    const char *name;
    const char *designs; /* whose default it is, as in "41-d05 51-805"; empty for all other cores, or NULL for none */
    const char *needs;   /* a CPU feature besides its instruction set's, or empty */
    bool is_streaming;   /* it runs on Arm's matrix unit */
    tmac_panel_way ways[3];
    int32_t tokens, record_tokens, slice_cols, weight_bias;
} tmac_microkernel;
