/* Operations on floats that take much of some models' time in ggml. */
#pragma once

#include "contracts.h"

/* Compares every kernel, on this CPU, with plain C. */
tmac_status tmac_verify_floats(const tmac_float_kernels *kernels, tmac_error *error);

/* For any count. */
void tmac_activate(tmac_activation_fn *kernel, const float *x, const float *gates, float *y, int64_t count);

/* y[token][channel] = sum(x[channel][token + i] * filters[channel][i] for i in range(taps)) */
typedef struct {
    const float *x, *filters;
    float *y;
    int64_t tokens, channels, taps;
} tmac_convolution;

#define TMAC_CHANNEL_MULTIPLE 16

/* For channels [first, end), which are multiples. A token's bits do not depend on the others. */
void tmac_convolve(const tmac_convolution *work, int64_t first, int64_t end);
