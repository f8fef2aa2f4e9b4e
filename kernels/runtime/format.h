/* All that a kernel knows of its weights. tmac_py/values/factors.py explains the names. */
#pragma once

#include "tmac.h"

#define TMAC_SUPER_BLOCK_COLS 256
#define TMAC_GRID_TILE_ROWS 16 /* of the tiles that the grid types are expanded to */
#define TMAC_MAX_SOURCES 32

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
    int32_t has_levels;
    int8_t levels[16];
} tmac_format;

/* Whether each group stores one. */
static inline bool tmac_has_offsets(const tmac_format *f) {
    return f->scales != TMAC_SCALES_ROW && (f->offsets == TMAC_OFFSETS_STORED || f->offsets == TMAC_OFFSETS_MINIMUM);
}

static inline bool tmac_has_super_blocks(const tmac_format *f) {
    return f->scales == TMAC_SCALES_BYTE_MULTIPLE || f->scales == TMAC_SCALES_NIBBLE_MULTIPLE;
}
