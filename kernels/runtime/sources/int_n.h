/* What the kcfg reader and the overlay need to know of INT_N. docs/formats.md gives the bytes. */
#pragma once

#include "source.h"

static inline size_t tmac_int_n_code_bytes(const tmac_tensor *t) { return (size_t) t->rows * t->cols * t->bits / 8; }

static inline size_t tmac_int_n_floats(const tmac_tensor *t) {
    return t->group_size ? (size_t) t->rows * (t->cols / t->group_size) * (1 + t->zeros) : 1;
}
