/* The contract between the generated kernels and the glue. docs/kernels.md gives the layouts. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define TMAC_BATCH_TOKENS 64 /* bounds the activations that are live at once, and a direct kernel's sums */

/* Makes one token's tables, or for a direct kernel the int8 activations of the pair `x` and `next_x`. */
typedef void tmac_prepare_fn(const float *x, const float *next_x, uint8_t *out, int64_t groups);

/* Computes `passes` times `rows` results for each token. Strides count bytes, but y's counts floats. A table kernel
 * takes exactly its own number of tokens. A direct one takes a batch, prepared up to a multiple of that number. */
typedef void tmac_product_fn(const uint8_t *weights, const uint8_t *inputs, float *y, int64_t passes, int64_t groups,
                             int64_t group_cols, int64_t tokens, int64_t tile_bytes, int64_t token_stride,
                             int64_t y_stride, int64_t prefetch_bytes);

typedef struct {
    int32_t bits, group_cols;
    int32_t floats; /* for each group of a row: a scale and an offset, a scale, or none if the row has only one */
} tmac_format;

typedef struct {
    tmac_format format;
    int32_t rows, tokens;
    bool is_direct;
    int32_t table_bits; /* 8 or 16; a direct kernel counts as 8 */
    const char *schedule; /* without its prefetch distance, which is an argument */
    tmac_prepare_fn *prepare;
    tmac_product_fn *run;
} tmac_kernel;

typedef struct {
    tmac_format format;
    const char *designs; /* as in "41-d05 51-805"; empty for any core, and then the last of its format */
    const char *schedules[2]; /* for decode and prefill */
} tmac_default;

typedef struct {
    const char *isa;
    int32_t lanes;    /* rows in a vector; a tile is two vectors */
    int32_t quads;    /* tables that one lookup spans */
    const char *edge; /* one tile and one token: finishes what larger schedules leave over */
    int32_t count, default_count;
    const tmac_kernel *kernels;
    const tmac_default *defaults;
    const char *wide[2]; /* for decode and prefill with 16-bit tables, whose kernels are linked only on request */
} tmac_kernel_set;

#ifdef __cplusplus
extern "C" {
#endif

/* Defined by the generated registry. */
extern const tmac_kernel_set tmac_linked_kernels;

#ifdef __cplusplus
}
#endif
