#pragma once

#include "tmac.h"

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }
/* Rounded up. */
static inline int64_t parts_of(int64_t whole, int64_t part) { return (whole + part - 1) / part; }

/* A size or an address, rounded up. */
static inline size_t tmac_aligned(size_t bytes) {
    return (bytes + TMAC_ALIGNMENT - 1) / TMAC_ALIGNMENT * TMAC_ALIGNMENT;
}
