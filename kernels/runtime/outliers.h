/* One huge activation would coarsen the rounding of its whole block. So the kernels get 0 in its place, and its column
 * of weights is multiplied in float32. tmac_py/reference/outliers.py states the rule. */
#pragma once

#include "plan.h"

#define TMAC_MAX_OUTLIERS 4

typedef struct {
    int32_t count, cols[TMAC_MAX_OUTLIERS];
    float values[TMAC_MAX_OUTLIERS];
} tmac_outliers;

/* Returns x if it has none, and else `room`, filled with x less its outliers. x may be `room` itself. */
const float *tmac_take_outliers(const float *x, int32_t cols, float *room, tmac_outliers *taken);

/* Adds each token's part to its results. `first_row` begins a tile, and y begins with it. */
void tmac_add_outliers(const tmac_plan *plan, const uint8_t *weights, const tmac_outliers *outliers, int64_t tokens,
                       int64_t first_row, int64_t end_row, tmac_output y);
