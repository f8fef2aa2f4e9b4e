/* The part of a kernel family that is written in C: putting any source's weights into the layout that it reads. */
#pragma once

#include "kernels.h"

/* Writes the tile that starts at `first_row`. False if one of its factors is infinite or NaN. */
typedef bool tmac_write_tile_fn(const tmac_weight_format *format, const tmac_tensor *tensor, const uint8_t *data,
                                int32_t first_row, uint8_t *tile);

tmac_write_tile_fn tmac_write_planes_tile;

/* NULL if the format names no known layout. */
tmac_write_tile_fn *tmac_tile_writer(const tmac_weight_format *format);
