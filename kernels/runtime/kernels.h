/* The contract between the generated kernels and the glue. docs/kernels.md gives the layouts. */
#pragma once

#include <stdint.h>

/* Builds the tables of blocks [first, last) of one token that has `blocks` blocks. */
typedef void tmac_tables_fn(const float *x, uint8_t *tables, int64_t blocks, int64_t first, int64_t last);

/* Computes `passes` times `rows` results for each of `tokens` tokens. Strides count bytes, but y's counts floats. */
typedef void tmac_product_fn(const uint8_t *weights, const uint8_t *tables, float *y, int64_t passes, int64_t groups,
                             int64_t blocks_per_group, int64_t block_cols, int64_t tile_stride, int64_t table_stride,
                             int64_t y_stride, int64_t prefetch_bytes);

typedef struct {
    int32_t bits, block_cols, zeros;
    int32_t rows, tokens;
    const char *schedule; /* without its prefetch distance, which is an argument */
    tmac_product_fn *run;
} tmac_kernel;

typedef struct {
    const char *isa;
    int32_t lanes; /* rows in a vector; a tile is two vectors */
    int32_t quads; /* tables that one lookup spans */
    tmac_tables_fn *tables32, *tables64;
    const char *decode, *prefill; /* the default schedules */
    const char *edge;             /* one tile and one token: finishes what larger schedules leave over */
    int32_t count;
    const tmac_kernel *kernels;
} tmac_kernel_set;

#ifdef __cplusplus
extern "C" {
#endif

/* Defined by the generated registry. */
extern const tmac_kernel_set tmac_linked_kernels;

#ifdef __cplusplus
}
#endif
