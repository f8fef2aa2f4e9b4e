/* Turns activations into what the products read. Both functions fail only when memory has run out. */
#pragma once

#include "plan.h"

/* One token's tables, in this thread's own memory. They are kept, so that Q, K and V share one build, as do gate and
 * up; and no thread waits for another's part of them. */
const uint8_t *tmac_prepare_token(const tmac_plan *plan, const uint8_t *packed, const float *x);

/* Up to the largest tile of tokens. */
static inline int64_t tmac_padded_tokens(int64_t tokens) { return (tokens + 7) / 8 * 8; }

/* This thread's share of a batch. */
bool tmac_prepare_batch(const tmac_plan *plan, const tmac_kernel *kernel, const uint8_t *packed, const float *x,
                        int64_t x_stride, int64_t tokens, uint8_t *out, const tmac_thread *thread);
