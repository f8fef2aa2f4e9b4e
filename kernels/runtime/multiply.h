#pragma once

#include "tmac.h"

/* Kernels round differently. By size, a batch gets those that are fastest for it. As a prompt it gets those of a long
 * batch, so that a token has the same bits however its prompt is cut up. */
typedef enum { TMAC_BY_SIZE, TMAC_AS_PROMPT, TMAC_AS_PROMPT_WITHOUT_PANELS } tmac_arithmetic;

/* tmac_multiply goes by size. */
tmac_status tmac_multiply_by(tmac_arithmetic arithmetic, tmac_plan *plan, const void *weights, tmac_input x,
                             tmac_output y, int64_t tokens, void *workspace, const tmac_thread *thread,
                             tmac_error *error);

/* y = W x, for one token. */
typedef struct {
    const void *weights;
    const float *x;
    float *y;
} tmac_gemv;

/* As tmac_multiply, for several matrices of one plan, such as a token's experts. There is only one barrier. */
tmac_status tmac_multiply_gemvs(tmac_plan *plan, const tmac_gemv *products, int64_t count, void *workspace,
                                const tmac_thread *thread, tmac_error *error);
