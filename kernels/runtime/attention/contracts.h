/* The generated kernels of attention. Each call takes one block of positions, for queries that share its rows. */
#pragma once

#include "tmac.h"

#define TMAC_BLOCK_POSITIONS 32
#define TMAC_POSITION_MULTIPLE 16 /* of a block's `count` */
#define TMAC_MAX_QUERIES 4        /* of one tmac_rows_fn */
#define TMAC_MAX_TILE_QUERIES 64

typedef enum { TMAC_CACHE_F16, TMAC_CACHE_Q8_0, TMAC_CACHE_TYPES } tmac_cache_type;

/* One query's softmax so far. */
typedef struct {
    float peak;  /* the largest logit */
    float total; /* the sum of exp(logit - peak) */
    float fade;  /* by which the last block's peak has shrunk all earlier weights */
    float slope; /* multiplies the mask */
} tmac_softmax;

typedef float tmac_scores[TMAC_BLOCK_POSITIONS];

/* Makes a query what `score` reads, in no more bytes than its floats. */
typedef void tmac_query_fn(const float *query, uint8_t *prepared, int64_t head_size);

/* A band is some rows of a block, with all their heads. */
typedef struct {
    int64_t count, head_size, vector_stride; /* strides count bytes */
    int64_t heads, head_stride;              /* of the cache */
    int64_t head_queries;                    /* from one head's scores, vectors and states to the next one's */
    int64_t fades;                           /* whether to rescale the sums, as a block's first band must */
} tmac_band;

/* Row i lies at rows + offsets[i]. As many bytes as the band has are prefetched from `ahead`. For each head:
 *   score: scores[query][i] = vectors[query] . row i, where the vectors are prepared queries
 *   mix:   vectors[query] = states[query].fade * vectors[query] + the sum of scores[query][i] * row i
 *   widen: vectors[i] = row i, for the first head alone; and nothing is prefetched */
typedef void tmac_rows_fn(const uint8_t *rows, const int64_t *offsets, const uint8_t *ahead, tmac_scores *scores,
                          void *vectors, const tmac_softmax *states, const tmac_band *band);

/* scores = tanh(scale * scores) */
typedef void tmac_cap_fn(tmac_scores *scores, int64_t queries, int64_t count, float scale);

/* Adds the logits scale * scores + slope * biases to the states, and leaves exp(logit - peak) in the scores. It takes
 * a whole block, and ignores the scores whose bias is -inf. */
typedef void tmac_weigh_fn(tmac_scores *scores, const float *biases, tmac_softmax *states, int64_t queries,
                           float scale);

/* For a tile of queries, which lie side by side: scores[position][query] and vectors[column][query]. The rows are
 * floats.
 *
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
    const char *name;
    int64_t band_bytes;
    tmac_rows_fn *score[TMAC_CACHE_TYPES][TMAC_MAX_QUERIES],
        *mix[TMAC_CACHE_TYPES][TMAC_MAX_QUERIES]; /* for 1 query, 2... */
} tmac_attention_schedule;

typedef struct {
    struct {
        int32_t block_cols;
        int32_t band_multiple; /* of its rows */
        tmac_query_fn *prepare;
        tmac_rows_fn *widen;
    } caches[TMAC_CACHE_TYPES];
    tmac_cap_fn *cap;
    tmac_weigh_fn *weigh;
    const tmac_attention_schedule *schedules; /* the default first, and an entry of zeros last */
    tmac_tile_kernels wide_tiles, narrow_tiles;
} tmac_attention_kernels;
