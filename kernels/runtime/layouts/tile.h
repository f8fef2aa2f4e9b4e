/* Puts any source's weights into the tiles that kernels read, and reads them back. */
#pragma once

#include "kernels.h"
#include "sources/blocks.h"

/* Writes the tile that starts at `first_row`. False if one of its scales and offsets is infinite or NaN, as that row's
 * products then are. */
bool tmac_write_tile(const tmac_weight_format *format, const tmac_tensor *tensor, const uint8_t *data,
                     int32_t first_row, uint8_t *tile);

/* The weights of one of a tile's rows. */
void tmac_read_tile_row(const tmac_weight_format *format, const uint8_t *tile, int32_t groups, int row, float *values);

/* One weight of each of a tile's rows. */
void tmac_read_tile_column(const tmac_weight_format *format, const uint8_t *tile, int32_t groups, int col,
                           float *values);

/* `count` groups of a row, as its source gave them. */
void tmac_read_tile_block(const tmac_weight_format *format, const uint8_t *tile, int row, int first_group, int count,
                          tmac_block *block);
