/* Turns activations into what the products read. The functions fail only when memory has run out. */
#pragma once

#include "outliers.h"

/* An odd number of cache lines, so that the tokens of a tile fall into different cache sets. */
static inline size_t tmac_token_stride(const tmac_preparation *preparation, int32_t groups) {
    return ((tmac_size_of(preparation->token, groups) + TMAC_ALIGNMENT - 1) / TMAC_ALIGNMENT | 1) * TMAC_ALIGNMENT;
}

static inline int64_t tmac_padded_tokens(const tmac_preparation *preparation, int64_t tokens) {
    return (tokens + preparation->token_multiple - 1) / preparation->token_multiple * preparation->token_multiple;
}

static inline const float *tmac_token_of(tmac_input x, int64_t token) {
    return x.data + (x.list ? x.list[token] : token) * x.stride;
}

/* x, or if the weights have a column map, `room` with the input of each column. */
const float *tmac_gathered(const tmac_plan *plan, const uint8_t *weights, const float *x, float *room);

/* This thread's own memory, aligned, for another use than the kept token. */
void *tmac_own_room(size_t bytes);

/* One token, in this thread's own memory. It is kept, so that Q, K and V share one preparation, as do gate and up; and
 * no thread waits for another's part of it. */
const uint8_t *tmac_prepare_kept(const tmac_plan *plan, const tmac_preparation *preparation, const uint8_t *weights,
                                 const float *x, tmac_outliers *outliers);

/* This thread's part of a batch. */
bool tmac_prepare_batch(const tmac_plan *plan, const tmac_preparation *preparation, const uint8_t *weights,
                        tmac_input x, int64_t tokens, uint8_t *out, tmac_outliers *outliers, const tmac_thread *thread);
