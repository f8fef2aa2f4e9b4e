/* Compares a kernel, on the CPU that will run it, with dequantizing and multiplying in plain C. */
#pragma once

#include "plan.h"

/* For a plan that has been forced to one schedule or one microkernel. Uses random weights from its source: a few tiles
 * of rows, and about `max_cols` of its columns at most. */
tmac_status tmac_verify(const tmac_plan *forced, int32_t max_cols, tmac_error *error);

/* The plan for a smaller tensor of the same source and format. `rows` is a multiple of TMAC_MAX_TILE_ROWS. */
tmac_plan tmac_sample_plan(const tmac_plan *plan, int32_t rows, int32_t max_cols);

/* Random codes and plausible scales and offsets. */
void tmac_random_tensor(const tmac_tensor *tensor, uint8_t *data, uint64_t seed);
