/* Integer arithmetic for sizes and shares of work. */
#pragma once

#include "tmac.h"

/* Threads claim work in pieces of about 1 / (this * threads), so that a slow core does not hold up the others. */
#define TMAC_CLAIMS_PER_THREAD 4

static inline int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }
/* Rounded up. */
static inline int64_t parts_of(int64_t whole, int64_t part) { return (whole + part - 1) / part; }

/* A size or an address, rounded up. */
static inline size_t tmac_aligned(size_t bytes) {
    return (bytes + TMAC_ALIGNMENT - 1) / TMAC_ALIGNMENT * TMAC_ALIGNMENT;
}
