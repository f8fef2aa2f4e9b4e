/* ggml's block types. Each is a row of a table, and stock.c makes a source of it. */
#pragma once

#include "kernels.h"

typedef struct {
    const char *name;
    int32_t cols, bytes; /* of a block */
    int32_t bits, group_cols;
    tmac_factors factors;
    int32_t d_at, min_at; /* where its float16 scale lies, and its minimum if it has one */
    float scale_per_d;
    /* A byte for each of the block's codes. */
    void (*unpack)(const uint8_t *restrict block, uint8_t *restrict codes);
    /* For K types: what a group multiplies the block's scale and minimum by. */
    void (*multipliers)(const uint8_t *block, int group, int *scale, int *min);
    /* The inverses of those two, for a host that reads a tensor back. They add their bits to a block of zeros. */
    void (*pack)(uint8_t *restrict codes, uint8_t *restrict block);
    void (*pack_multipliers)(uint8_t *block, int group, int scale, int min);
    /* One weight, straight from the type's definition. It shares nothing with the fields above. */
    float (*weight)(const uint8_t *block, int col);
} tmac_block_type;

/* The entry of INT_N is empty. */
extern const tmac_block_type tmac_block_types[TMAC_SOURCE_COUNT];
