/* Compares a kernel, on the CPU that will run it, with dequantizing and multiplying in plain C. */
#pragma once

#include "plan.h"

/* Uses random weights in the plan's format: a few tiles of rows, and about `max_cols` of its columns at most. */
bool tmac_verify(const tmac_plan *plan, tmac_choice choice, int32_t max_cols, tmac_error *error);

/* Fills an INT_N tensor with random codes and plausible floats. */
void tmac_random_tensor(const tmac_layout *layout, uint8_t *int_n, uint64_t seed);

/* Fills `x` with a bell-shaped spread around zero. */
void tmac_random_activations(float *x, size_t count, uint64_t seed);
