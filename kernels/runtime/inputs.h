/* Turns activations into what the products read. The functions fail only when memory has run out. */
#pragma once

#include "counting.h"
#include "outliers.h"

/* An odd number of cache lines, so that the tokens of a tile fall into different cache sets. */
static inline size_t tmac_token_stride(const tmac_preparation *preparation, int32_t groups) {
    return tmac_aligned(tmac_size_of(preparation->token, groups)) | TMAC_ALIGNMENT;
}

static inline int64_t tmac_padded_tokens(const tmac_preparation *preparation, int64_t tokens) {
    return parts_of(tokens, preparation->token_multiple) * preparation->token_multiple;
}

static inline const float *tmac_token_of(tmac_input x, int64_t token) {
    return x.data + (x.list ? x.list[token] : token) * x.stride;
}

/* x, or if the weights have a column map, `room` with the input of each column. */
const float *tmac_gathered(const tmac_plan *plan, const uint8_t *weights, const float *x, float *room);

/* This thread's own memory, aligned. Using it drops the cached token. */
void *tmac_thread_scratch(size_t bytes);

/* One token, in this thread's own memory. It is cached, so that Q, K and V share one preparation, as do gate and up;
 * and no thread waits for another's part of it. */
const uint8_t *tmac_prepare_cached(const tmac_plan *plan, const tmac_preparation *preparation, const uint8_t *weights,
                                   const float *x, tmac_outliers *outliers);

/* This thread's part of a batch. */
bool tmac_prepare_batch(const tmac_plan *plan, const tmac_preparation *preparation, const uint8_t *weights,
                        tmac_input x, int64_t tokens, uint8_t *out, tmac_outliers *outliers, const tmac_thread *thread);
