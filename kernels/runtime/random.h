/* Seeded numbers for the check of the kernels and for timing. */
#pragma once

#include "tmac.h"

static inline uint32_t tmac_random_word(uint64_t *state) {
    *state = *state * 6364136223846793005ull + 1442695040888963407ull;
    return (*state ^ *state >> 29) * 0xbf58476d1ce4e5b9ull >> 32;
}

static inline float tmac_random_between(uint64_t *state, float low, float high) {
    return low + (high - low) * ((float) tmac_random_word(state) / 4294967296.0f);
}

/* A bell-shaped spread around zero. */
static inline void tmac_random_activations(float *x, size_t count, uint64_t seed) {
    for (size_t i = 0; i < count; i++) {
        x[i] = 0;
        for (int term = 0; term < 3; term++) x[i] += tmac_random_between(&seed, -0.5f, 0.5f);
    }
}
