/* Tells apart damaged or different weights, as fast as memory gives them. It does not stand up to an attacker. */
#pragma once

#include <stdint.h>
#include <string.h>

static inline uint64_t tmac_hash_step(uint64_t state, uint64_t first, uint64_t second) {
    unsigned __int128 product = (unsigned __int128) (first ^ 0x9e3779b97f4a7c15u) * (second ^ state ^ 0xbf58476d1ce4e5b9u);
    /* The sum keeps all three in play even where a factor is 0. */
    return ((uint64_t) product ^ (uint64_t) (product >> 64)) + (state << 23 | state >> 41) + first * 3 + second;
}

static inline uint64_t tmac_hash(uint64_t seed, const void *data, size_t bytes) {
    enum { LANES = 4, STRIPE = 16 * LANES };
    uint64_t lanes[LANES] = {seed, seed + 1, seed + 2, seed + 3}, words[2 * LANES];
    for (size_t at = 0; at < bytes; at += STRIPE) {
        if (bytes - at >= STRIPE) memcpy(words, (const char *) data + at, STRIPE);
        else memcpy(memset(words, 0, STRIPE), (const char *) data + at, bytes - at);
        for (int i = 0; i < LANES; i++) lanes[i] = tmac_hash_step(lanes[i], words[2 * i], words[2 * i + 1]);
    }
    return tmac_hash_step(tmac_hash_step(bytes, lanes[0], lanes[1]), lanes[2], lanes[3]);
}
