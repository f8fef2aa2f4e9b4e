/* The generated kernels for a graph's operations on floats. */
#pragma once

#include "tmac.h"

#define TMAC_VECTOR_COLS 16
#define TMAC_DELTA_ROWS 16

typedef enum { TMAC_TANH, TMAC_SIGMOID, TMAC_GELU, TMAC_GEGLU, TMAC_ACTIVATIONS } tmac_activation;

/* y = f(x), or for GEGLU gelu(x) * gates, for as many whole vectors as `count` holds. y may be either of the others. */
typedef void tmac_activation_fn(const float *x, const float *gates, float *y, int64_t count);

/* tmac_py/codegen/delta_rule.py has the formula. It takes TMAC_DELTA_ROWS rows of whole vectors; `after` may be
 * `before`. */
typedef void tmac_delta_rule_fn(const float *before, float *after, const float *q, const float *k, const float *v,
                                float *out, int64_t size, float decay, float beta, float scale);

typedef struct {
    tmac_activation_fn *activations[TMAC_ACTIVATIONS];
    tmac_delta_rule_fn *delta_rule;
} tmac_float_kernels;
