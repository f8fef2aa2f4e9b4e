/* Generated products of one token with types of over 4 bits, which read the rows as a file has them. */
#pragma once

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TMAC_ROWS_AT_ONCE 4

/* y[i] = the row at rows + i * row_stride, times x. x has the type that ggml multiplies such rows by, or float32 for
 * F16. */
typedef void tmac_in_place_fn(const uint8_t *rows, const void *x, float *y, int64_t row_stride, int64_t blocks);

typedef struct {
    const char *type; /* such as "Q6_K" */
    int32_t block_cols;
    tmac_in_place_fn *run;
} tmac_in_place_kernel;

/* An entry without a type ends it. */
extern const tmac_in_place_kernel tmac_linked_in_place[];

#ifdef __cplusplus
}
#endif
