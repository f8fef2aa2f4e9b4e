/* The generated kernels of attention. Each call takes one block of positions, for query heads that share its rows. */
#pragma once

#include "tmac.h"

#define TMAC_BLOCK_POSITIONS 32
#define TMAC_POSITION_MULTIPLE 8 /* of every `count` */
#define TMAC_MAX_HEADS 4         /* of one tmac_rows_fn */
#define TMAC_MAX_TILE_QUERIES 64

typedef enum { TMAC_CACHE_F16, TMAC_CACHE_Q8_0, TMAC_CACHE_TYPES } tmac_cache_type;

/* One head's softmax so far. */
typedef struct {
    float peak;  /* the largest logit */
    float total; /* the sum of exp(logit - peak) */
    float fade;  /* by which the last block's peak has shrunk all earlier weights */
    float slope; /* multiplies the mask */
} tmac_softmax;

typedef float tmac_scores[TMAC_BLOCK_POSITIONS];

/* Row i lies at rows + offsets[i], and vectors lie `vector_stride` bytes apart. As many bytes as the rows have are
 * prefetched from `ahead`.
 *   score: scores[head][i] = vectors[head] . row i
 *   mix:   vectors[head] = states[head].fade * vectors[head] + the sum of scores[head][i] * row i
 *   widen: vectors[i] = row i, and nothing is prefetched */
typedef void tmac_rows_fn(const uint8_t *rows, const int64_t *offsets, const uint8_t *ahead, tmac_scores *scores,
                          float *vectors, const tmac_softmax *states, int64_t count, int64_t head_size,
                          int64_t vector_stride);

/* scores = tanh(scale * scores) */
typedef void tmac_cap_fn(tmac_scores *scores, int64_t heads, int64_t count, float scale);

/* Adds the logits scale * scores + slope * biases to the states, and leaves exp(logit - peak) in the scores. */
typedef void tmac_weigh_fn(tmac_scores *scores, const float *biases, tmac_softmax *states, int64_t heads, int64_t count,
                           float scale);

/* For a tile of queries, which lie side by side: scores[position][query] and vectors[column][query]. The rows are floats.
 *   score: scores = rows . vectors
 *   mix:   vectors = fades * vectors + the transposed rows . scores */
typedef void tmac_tile_product_fn(const float *rows, float *scores, float *vectors, const float *fades, int64_t count,
                                  int64_t head_size);

/* As tmac_weigh_fn, without biases, and with an array for each part of the queries' states. */
typedef void tmac_tile_weigh_fn(float *scores, float *peaks, float *totals, float *fades, int64_t count, float scale);

typedef struct {
    int32_t queries;
    tmac_tile_product_fn *score, *mix;
    tmac_tile_weigh_fn *weigh;
} tmac_tile_kernels;

typedef struct {
    struct {
        int32_t block_cols;
        tmac_rows_fn *score[TMAC_MAX_HEADS], *mix[TMAC_MAX_HEADS]; /* for 1 head, 2 heads and so on */
        tmac_rows_fn *widen;
    } caches[TMAC_CACHE_TYPES];
    tmac_cap_fn *cap;
    tmac_weigh_fn *weigh;
    tmac_tile_kernels tiles;
} tmac_attention_kernels;
