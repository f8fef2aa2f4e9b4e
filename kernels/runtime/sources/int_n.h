/* What other files need to know of INT_N. docs/formats.md gives the bytes. */
#pragma once

#include "source.h"

static inline size_t tmac_int_n_code_bytes(const tmac_tensor *t) { return (size_t) t->rows * t->cols * t->bits / 8; }

static inline size_t tmac_int_n_floats(const tmac_tensor *t) {
    return t->group_size ? (size_t) t->rows * (t->cols / t->group_size) * (1 + t->zeros) : 1;
}

/* The rest is shared with the tensors that have levels, whose codes lie in the same way. */

void tmac_int_n_read_codes(const tmac_tensor *tensor, const uint8_t *data, tmac_strip *strip);

/* For the check of the kernels, so it shares no reading with the other. */
void tmac_int_n_row_codes(const tmac_tensor *tensor, const uint8_t *data, int32_t row, float *codes);

/* The power of two in which a row's scales and offsets fit float16, whatever their range in float32. */
float tmac_row_scale_for(float largest_qparam);
