#include "restore.h"

#include <string.h>

#include "layouts/tile.h"
#include "plan.h"

/* Blocks are numbered through the rows. */
static void restore_block(const tmac_plan *plan, const uint8_t *weights, size_t index, uint8_t *bytes) {
    const tmac_block_type *type = &tmac_block_types[plan->tensor.source];
    const tmac_weight_format *format = plan->format;
    const int32_t row_blocks = plan->tensor.cols / type->cols, row = index / row_blocks;
    const int groups = type->cols / format->of.group_cols;
    const uint8_t *tile = weights + row / format->tile_rows * plan->tile_bytes;
    tmac_block block;
    tmac_read_tile_block(format, tile, row % format->tile_rows, index % row_blocks * groups, groups, &block);
    type->reader->write(&block, memset(bytes, 0, type->bytes));
}

void tmac_restore(const tmac_plan *plan, const uint8_t *weights, size_t offset, size_t bytes, uint8_t *out) {
    const size_t block_bytes = tmac_block_types[plan->tensor.source].bytes;
    for (size_t done = 0, part; done < bytes; done += part) {
        uint8_t block[TMAC_SUPER_BLOCK_COLS];
        const size_t within = (offset + done) % block_bytes;
        part = block_bytes - within < bytes - done ? block_bytes - within : bytes - done;
        restore_block(plan, weights, (offset + done) / block_bytes, block);
        memcpy(out + done, block + within, part);
    }
}
