#pragma once

#include "tmac.h"

/* y = W x, for one token. */
typedef struct {
    const void *weights;
    const float *x;
    float *y;
} tmac_lone_product;

/* As tmac_multiply, for several matrices of one plan, such as a token's experts. The threads meet only once. */
tmac_status tmac_multiply_each(tmac_plan *plan, const tmac_lone_product *products, int64_t count, void *workspace,
                               const tmac_thread *thread, tmac_error *error);
