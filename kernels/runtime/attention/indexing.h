/* Finds a token's and a head's parts of a tmac_attention. */
#pragma once

#include <math.h>

#include "attention.h"
#include "counting.h"

#define HIDDEN 0xFC00 /* -inf as a float16 */

/* Tokens are numbered through all sequences. */
static inline int64_t all_tokens(const tmac_attention *a) { return (int64_t) a->sequences * a->tokens; }

static inline const void *row_of_token(const tmac_attention *a, tmac_rows rows, int64_t token) {
    return (const uint8_t *) rows.data + token / a->tokens * rows.sequence_stride + token % a->tokens * rows.row_stride;
}

static inline const uint16_t *mask_of(const tmac_attention *a, int64_t token) {
    return a->mask.data ? row_of_token(a, a->mask, token) : NULL;
}

static inline float slope_of(const tmac_attention *a, int head) {
    if (a->max_bias <= 0) return 1;
    int power_of_two = 1 << ilogb(a->heads);
    float exponent = head < power_of_two ? head + 1 : head - power_of_two + 0.5f;
    return exp2f(-a->max_bias * exponent / power_of_two);
}

static inline const uint8_t *rows_of(const tmac_cache *cache, int64_t sequence, int cache_head) {
    return (const uint8_t *) cache->rows.data + sequence * cache->rows.sequence_stride +
           cache_head * cache->rows.head_stride;
}
