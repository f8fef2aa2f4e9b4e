/* From a source's bytes to the tiles that a plan's kernels read. */
#include <string.h>

#include "families/layouts.h"
#include "plan.h"
#include "status.h"

size_t tmac_plan_weight_bytes(const tmac_plan *plan) {
    return tmac_all_tiles_bytes(plan) + tmac_map_bytes(&plan->tensor) + plan->format->overread_bytes;
}

static tmac_status copy_map(const tmac_tensor *t, const uint8_t *data, int32_t *map, tmac_error *error) {
    memcpy(map, data + tmac_tensor_bytes(t) - tmac_map_bytes(t), tmac_map_bytes(t));
    for (int col = 0; t->inputs && col < t->cols; col++)
        if (map[col] < -1 || map[col] >= t->inputs)
            return tmac_fail(error, TMAC_ERROR_MODEL, "Pack it again with `tmac pack`", "column %d reads input %d of %d, "
                             "so the file is damaged", col, map[col], t->inputs);
    return TMAC_OK;
}

tmac_status tmac_repack(const tmac_plan *plan, const void *data, void *weights, tmac_error *error) {
    const tmac_tensor *t = &plan->tensor;
    tmac_write_tile_fn *write_tile = tmac_tile_writer(plan->format);
    uint8_t *tile = weights;
    for (int32_t row = 0; row < t->rows; row += plan->format->tile_rows, tile += plan->tile_bytes) {
        if (write_tile(plan->format, t, data, row, tile)) continue;
        bool is_int_n = t->source == TMAC_SOURCE_INT_N;
        return tmac_fail(error, TMAC_ERROR_MODEL, is_int_n ? "Pack it again with `tmac pack`" : "Download it again",
                         "a scale near row %d is infinite or NaN, so the file is damaged%s", row,
                         is_int_n ? " or was read with another model's kcfg" : "");
    }
    return copy_map(t, data, (int32_t *) tile, error);
}
