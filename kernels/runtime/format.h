/* All that a kernel knows of its weights. tmac_py/values/scale_format.py explains the names. */
#pragma once

#include "tmac.h"

#define TMAC_SUPER_BLOCK_COLS 256
#define TMAC_GRID_TILE_ROWS 16 /* of the tiles that the grid types are expanded to */
#define TMAC_MAX_SOURCES 32
#define TMAC_FINE_STEPS 254 /* to a step, in the second byte of a tensor's own level */

typedef enum {
    TMAC_SCALES_ROW,
    TMAC_SCALES_FLOAT16,
    TMAC_SCALES_BYTE_MULTIPLE,
    TMAC_SCALES_NIBBLE_MULTIPLE,
    TMAC_SCALES_E8M0,
    TMAC_SCALES_E4M3,
} tmac_scales;

typedef enum { TMAC_OFFSETS_ZERO, TMAC_OFFSETS_HALF_STEP, TMAC_OFFSETS_STORED, TMAC_OFFSETS_MINIMUM } tmac_offsets;

/* It has no padding, so equal formats have equal bytes. */
typedef struct {
    int32_t bits, group_cols;
    tmac_scales scales;
    tmac_offsets offsets;
    int32_t has_levels; /* those below */
    int32_t own_levels; /* the tensor brings them, and each tile holds them */
    int8_t levels[16];
} tmac_format;

/* With levels or without. */
static inline bool tmac_is_int_n_source(tmac_source source) {
    return source == TMAC_SOURCE_INT_N || source == TMAC_SOURCE_INT_N_LEVELS || source == TMAC_SOURCE_INT_N_ROW_LEVELS;
}

static inline bool tmac_has_row_levels(const tmac_format *f) { return f->own_levels && f->bits == 2; }

/* Whether each group stores one. */
static inline bool tmac_has_offsets(const tmac_format *f) {
    return f->scales != TMAC_SCALES_ROW && (f->offsets == TMAC_OFFSETS_STORED || f->offsets == TMAC_OFFSETS_MINIMUM);
}

static inline bool tmac_has_super_blocks(const tmac_format *f) {
    return f->scales == TMAC_SCALES_BYTE_MULTIPLE || f->scales == TMAC_SCALES_NIBBLE_MULTIPLE;
}
