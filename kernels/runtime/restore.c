#include "restore.h"

#include <string.h>

#include "families/layouts.h"
#include "plan.h"
#include "sources/blocks.h"

size_t tmac_kept_minimum_bytes(const tmac_tensor *t) {
    const tmac_block_type *type = &tmac_block_types[t->source];
    return type->factors == TMAC_FACTORS_ZEROS ? sizeof(_Float16) * t->rows * (t->cols / type->cols) : 0;
}

void tmac_keep_minimums(const tmac_plan *plan, const uint8_t *data, uint8_t *weights, int32_t first_row, int32_t end_row) {
    if (!tmac_kept_minimum_bytes(&plan->tensor)) return;
    const tmac_block_type *type = &tmac_block_types[plan->tensor.source];
    const size_t row_blocks = plan->tensor.cols / type->cols;
    for (size_t block = first_row * row_blocks; block < end_row * row_blocks; block++)
        memcpy(weights + tmac_all_tiles_bytes(plan) + 2 * block, data + block * type->bytes + type->min_at, 2);
}

/* Blocks are numbered through the rows. */
static void restore_block(const tmac_plan *plan, const uint8_t *weights, size_t index, uint8_t *block) {
    const tmac_block_type *type = &tmac_block_types[plan->tensor.source];
    const tmac_weight_format *format = plan->format;
    const int32_t row_blocks = plan->tensor.cols / type->cols, row = index / row_blocks;
    const int groups = type->cols / format->group_cols, first_group = index % row_blocks * groups;
    const uint8_t *tile = weights + row / format->tile_rows * plan->tile_bytes;
    uint8_t codes[TMAC_SUPER_BLOCK_COLS];
    tmac_stored_group stored;
    memset(block, 0, type->bytes);
    for (int group = 0; group < groups; group++) {
        tmac_read_tile_group(format, tile, plan->groups, row % format->tile_rows, first_group + group, &stored);
        for (int col = 0; col < format->group_cols; col++) codes[group * format->group_cols + col] = stored.codes[col];
        if (type->pack_multipliers) type->pack_multipliers(block, group, stored.scale_multiplier, stored.min_multiplier);
    }
    type->pack(codes, block);
    const _Float16 d = type->multipliers ? stored.d : (_Float16) (stored.scale / type->scale_per_d);
    memcpy(block + type->d_at, &d, 2);
    if (type->factors == TMAC_FACTORS_SUPER_ZEROS) memcpy(block + type->min_at, &stored.m, 2);
    if (type->factors == TMAC_FACTORS_ZEROS) memcpy(block + type->min_at, weights + tmac_all_tiles_bytes(plan) + 2 * index, 2);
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
