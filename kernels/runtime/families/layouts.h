/* The part of a kernel family that is written in C: putting any source's weights into the tiles that it reads. */
#pragma once

#include "sources/source.h"

#define INLINE static inline __attribute__((always_inline))

/* The order of the codes within one group of a tile. That is all in which layouts differ. */
typedef struct {
    void (*write_codes)(const tmac_weight_format *format, tmac_strip *strip, int first_quad, uint8_t *group);
    void (*read_row)(const tmac_weight_format *format, const uint8_t *group, int row, float *codes);
    void (*read_column)(const tmac_weight_format *format, const uint8_t *group, int col, int32_t *codes);
} tmac_layout;

extern const tmac_layout tmac_planes_layout, tmac_stacked_layout;

static inline const tmac_layout *tmac_layout_of(const tmac_weight_format *format) {
    return format->layout == TMAC_LAYOUT_STACKED ? &tmac_stacked_layout : &tmac_planes_layout;
}

/* Writes the tile that starts at `first_row`. False if one of its factors is infinite or NaN, as that row's products
 * then are. */
bool tmac_write_tile(const tmac_weight_format *format, const tmac_tensor *tensor, const uint8_t *data, int32_t first_row,
                     uint8_t *tile);

/* The weights of one of a tile's rows. */
void tmac_read_tile_row(const tmac_weight_format *format, const uint8_t *tile, int32_t groups, int row, float *values);

/* One group of a row, as its source gave it. */
typedef struct {
    float codes[TMAC_SUPER_BLOCK_COLS];
    float scale;
    /* In place of that, where the factors have super-blocks. */
    _Float16 d, m;
    int scale_multiplier, min_multiplier;
} tmac_stored_group;

void tmac_read_tile_group(const tmac_weight_format *format, const uint8_t *tile, int32_t groups, int row, int group,
                          tmac_stored_group *out);

/* One weight of each of a tile's rows. */
void tmac_read_tile_column(const tmac_weight_format *format, const uint8_t *tile, int32_t groups, int col, float *values);
