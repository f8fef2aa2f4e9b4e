/* The part of a kernel family that is written in C: putting any source's weights into the layout that it reads. */
#pragma once

#include "kernels.h"

/* Writes the tile that starts at `first_row`. False if one of its factors is infinite or NaN. */
typedef bool tmac_write_tile_fn(const tmac_weight_format *format, const tmac_tensor *tensor, const uint8_t *data,
                                int32_t first_row, uint8_t *tile);

/* The weights of one of a tile's rows. */
typedef void tmac_read_row_fn(const tmac_weight_format *format, const uint8_t *tile, int32_t groups, int row,
                              float *values);

/* One weight of each of a tile's rows. */
typedef void tmac_read_column_fn(const tmac_weight_format *format, const uint8_t *tile, int32_t groups, int col,
                                 float *values);

typedef struct {
    const char *name;
    tmac_write_tile_fn *write_tile;
    tmac_read_row_fn *read_row;
    tmac_read_column_fn *read_column;
} tmac_layout;

tmac_write_tile_fn tmac_write_planes_tile;
tmac_read_row_fn tmac_read_planes_row;
tmac_read_column_fn tmac_read_planes_column;

/* NULL if the format names no known layout. */
const tmac_layout *tmac_layout_of(const tmac_weight_format *format);
