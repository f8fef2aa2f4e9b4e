/* From a source's bytes to the tiles that a plan's kernels read. */
#include <string.h>

#include "layouts/tile.h"
#include "plan.h"
#include "status.h"

size_t tmac_plan_weight_bytes(const tmac_plan *plan) {
    const tmac_tensor *t = &plan->tensor;
    return tmac_all_tiles_bytes(plan) + tmac_map_bytes(t) + plan->format->overread_bytes;
}

static tmac_status copy_map(const tmac_tensor *t, const uint8_t *data, int32_t *map, tmac_error *error) {
    memcpy(map, data + tmac_tensor_bytes(t) - tmac_map_bytes(t), tmac_map_bytes(t));
    for (int col = 0; t->inputs && col < t->cols; col++)
        if (map[col] < -1 || map[col] >= t->inputs)
            return tmac_fail(error, TMAC_ERROR_MODEL, "Pack it again with `tmac pack`",
                             "column %d reads input %d of %d, "
                             "so the file is damaged",
                             col, map[col], t->inputs);
    return TMAC_OK;
}

_Static_assert(TMAC_REPACK_ROWS % TMAC_MAX_TILE_ROWS == 0, "a part must be whole tiles");

tmac_status tmac_repack(const tmac_plan *plan, const void *data, void *weights, tmac_error *error) {
    return tmac_repack_rows(plan, data, weights, 0, plan->tensor.rows, error);
}

tmac_status tmac_repack_rows(const tmac_plan *plan, const void *data, void *weights, int32_t first_row, int32_t rows,
                             tmac_error *error) {
    const tmac_tensor *t = &plan->tensor;
    uint8_t *tile = (uint8_t *) weights + first_row / plan->format->tile_rows * plan->tile_bytes;
    int32_t end = rows < t->rows - first_row ? first_row + rows : t->rows;
    if (!tmac_is_tiled(plan)) {
        const size_t row_bytes = tmac_untiled_row_bytes(plan);
        memcpy(tile, (const uint8_t *) data + first_row * row_bytes, (end - first_row) * row_bytes);
        return TMAC_OK;
    }
    int32_t bad_row = -1;
    for (int32_t row = first_row; row < end; row += plan->format->tile_rows, tile += plan->tile_bytes)
        if (!tmac_write_tile(plan->format, t, data, row, tile) && bad_row < 0) bad_row = row;
    if (end == t->rows) TMAC_TRY(copy_map(t, data, (int32_t *) tile, error));
    if (bad_row < 0) return TMAC_OK;
    if (tmac_is_int_n_source(t->source))
        return tmac_fail(error, TMAC_ERROR_MODEL, "Pack it again with `tmac pack`",
                         "a scale near row %d is infinite or NaN, "
                         "so the file is damaged or was read with another model's kcfg",
                         bad_row);
    return tmac_fail(error, TMAC_ERROR_MODEL,
                     "Compare the file's SHA-256 with its source's; if they agree, its quantizer "
                     "wrote this, so use another file",
                     "a scale near row %d is infinite or NaN", bad_row);
}

void tmac_read_row(const tmac_plan *plan, const void *weights, int32_t row, float *values) {
    const tmac_weight_format *format = plan->format;
    const uint8_t *tile = (const uint8_t *) weights + row / format->tile_rows * plan->tile_bytes;
    if (!tmac_is_tiled(plan)) tmac_stock_reader.dequantize_row(&plan->tensor, weights, row, values);
    else tmac_read_tile_row(format, tile, plan->groups, row % format->tile_rows, values);
}

void tmac_read_column(const tmac_plan *plan, const uint8_t *weights, int32_t col, int64_t first_row, int64_t rows,
                      float *values) {
    const tmac_weight_format *format = plan->format;
    const uint8_t *tile = weights + first_row / format->tile_rows * plan->tile_bytes;
    if (!tmac_is_tiled(plan)) {
        const tmac_block_type *type = &tmac_block_types[plan->tensor.source];
        const uint8_t *block = tile + col / type->cols * type->bytes;
        for (int64_t row = 0, row_bytes = tmac_untiled_row_bytes(plan); row < rows; row++)
            values[row] = type->reader->weight(block + row * row_bytes, col % TMAC_SUPER_BLOCK_COLS);
        return;
    }
    for (int64_t row = 0; row < rows; row += format->tile_rows, tile += plan->tile_bytes)
        tmac_read_tile_column(format, tile, plan->groups, col, values + row);
}
